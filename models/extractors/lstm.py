"""Signals through a frozen LSTM that `fedweave pretrain` has made."""

from typing import Any

import numpy as np

from fedweave_core.errors import DataError, SettingsError
from models.extractors.base import ABSENT
from models.extractors.pretrained import SingleFile


class Lstm(SingleFile):
    """The mean, spread and peak of each hidden unit over the window."""

    extra = "all"
    hint = "the file that `fedweave pretrain` writes"
    batch_size = 256

    def load(self) -> Any:
        from models.extractors.forecaster import read_forecaster

        network, trained_on = read_forecaster(self.source)
        for fact in ("rate", "channels"):
            theirs, ours = trained_on[fact], getattr(self.modality, fact)
            if theirs and ours and theirs != ours:
                raise SettingsError(
                    f"{self.source} was pretrained with `{fact}: {theirs}`, but this signal has "
                    f"`{fact}: {ours}`. Pretrain it on recordings of this sensor."
                )
        return network

    def features(self, cell: np.ndarray) -> np.ndarray:
        if not cell.size:
            return ABSENT
        window = cell.reshape(len(cell), -1)
        if window.shape[1] != self.network.channels:
            raise DataError(
                f"it has {window.shape[1]} channels, but {self.source} "
                f"takes {self.network.channels}"
            )
        return self.network.describe(window)

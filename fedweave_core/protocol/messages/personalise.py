"""Have devices make their personal models, and compare them with the shared one and with none."""

from collections.abc import Iterable
from typing import Any, Literal

import numpy as np

from fedweave_core.protocol.declaration import MAX_SAMPLES
from fedweave_core.protocol.familiar import Familiar
from fedweave_core.protocol.messages.base import DataRequest
from fedweave_core.protocol.record import NdArray, Record, checked_array
from fedweave_core.protocol.start import Start

COMPARED = ("shared", "alone", "personal")

TestSamples = Literal["own", "common"]


class Personalised(Record):
    """Nothing else of a personal model leaves its device, not even how personal it is."""

    scores: dict[str, NdArray]  # by device: a `Score` for each of `COMPARED`


class Personalise(DataRequest[Personalised]):
    """Carries the final shared model."""

    start: Start
    models: dict[str, NdArray]
    familiar: dict[str, Familiar]  # only for a personal model that is kept
    left_out: list[str]  # classes that the model lacks. Their test samples count as errors.
    devices: list[str]
    test: TestSamples
    keep: bool  # whether to write the personal model to disk

    def lasting(self) -> Iterable[np.ndarray]:
        return *dict(self.start).values(), *self.models.values()

    def read(self, reply: Any) -> Personalised:
        personalised = Personalised.model_validate(reply)
        if not personalised.scores.keys() <= set(self.devices):
            raise ValueError("it scored a device that it was not asked for")
        for scores in personalised.scores.values():
            checked_array(scores, "scores", (len(COMPARED), 3), within=(0, MAX_SAMPLES))
            if (scores[:, 1:] > 1).any():
                raise ValueError("its scores are above 1")
        return personalised

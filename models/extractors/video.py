"""Video: a few frames through the image extractor. Its sound is a modality of its own."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
from pydantic import Field

from fedweave_core.errors import needs_extra
from fedweave_core.modality import Modality
from fedweave_core.samples import Cell, MediaFile, Unreadable
from fedweave_core.schema import Int, Schema, setting_name
from models.extractors import make_extractor
from models.extractors.base import Extractor
from models.extractors.image import Pictures
from models.extractors.pretrained import on_all_cores


class VideoOptions(Schema):
    frames: Int = Field(8, ge=1, le=256)


class Frames(Extractor):
    """The mean of the frames' features. Options other than `frames` are the image extractor's."""

    Options = VideoOptions
    takes_model = True
    batch_size = 16

    def __init__(self, modality: Modality, *, models_dir: Path | None = None) -> None:
        others = {k: v for k, v in modality.options.items() if setting_name(k) != "frames"}
        own = {k: v for k, v in modality.options.items() if k not in others}
        super().__init__(modality.model_copy(update={"options": own}), models_dir=models_dir)
        still = modality.model_copy(update={"kind": "image", "options": others})
        self._pictures = cast(Pictures, make_extractor(still, models_dir=models_dir))

    def identity(self) -> Any:
        return self._pictures.fingerprint

    def save_weights(self, models_dir: Path) -> None:
        self._pictures.save_weights(models_dir)

    def extract(self, cells: Sequence[Cell]) -> list[np.ndarray | Unreadable]:
        if self._pictures.runs_on_one_core:
            return on_all_cores(self.attempt, cells)
        return super().extract(cells)

    def features(self, cell: MediaFile) -> np.ndarray:
        with needs_extra("video"):
            from models.extractors.streams import read_frames

            frames = read_frames(cell, self.options.frames)
            return np.mean([self._pictures.extract_images([frame])[0] for frame in frames], axis=0)

"""Video: a few frames through the image extractor. Its sound is a modality of its own."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from pydantic import Field

from fedweave_core.errors import DataError, needs_extra
from fedweave_core.modality import Modality
from fedweave_core.samples import Cell, Clip, MediaFile, Unreadable
from fedweave_core.schema import Int, Schema, setting_name
from models.extractors import make_extractor
from models.extractors.base import Extractor
from models.extractors.image import Pictures
from models.extractors.pretrained import on_all_cores

if TYPE_CHECKING:
    from PIL import Image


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
        self.pictures = cast(Pictures, make_extractor(still, models_dir=models_dir))

    def identity(self) -> Any:
        return self.pictures.fingerprint

    def save_weights(self, models_dir: Path) -> None:
        self.pictures.save_weights(models_dir)

    def extract(self, cells: Sequence[Cell]) -> list[np.ndarray | Unreadable]:
        if self.pictures.runs_on_one_core:
            return on_all_cores(self.attempt, cells)
        return super().extract(cells)

    def features(self, cell: MediaFile | Clip) -> np.ndarray:
        with needs_extra("video"):
            frames = self._frames(cell)
            return np.mean([self.pictures.extract_images([frame])[0] for frame in frames], axis=0)

    def shrink(self, frame: "Image.Image") -> np.ndarray:
        """All that the network needs of a frame: bytes of height by width by RGB."""
        with needs_extra("video"):
            from models.extractors.pictures import fit

        return fit(frame, self.pictures.framing)

    def _frames(self, cell: MediaFile | Clip) -> Iterable[np.ndarray]:
        from models.extractors.streams import moments, read_frames

        if isinstance(cell, MediaFile):
            return map(self.shrink, read_frames(cell, self.options.frames))
        framing = self.pictures.framing
        if {frame.shape for frame in cell.frames} != {(framing.height, framing.width, 3)}:
            raise DataError("a clip needs frames from this extractor's `shrink`")
        later = np.searchsorted(cell.times, moments(self.options.frames, 0, cell.seconds), "right")
        return [cell.frames[max(index - 1, 0)] for index in later]

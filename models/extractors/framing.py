"""How a network wants its pictures."""

from dataclasses import dataclass
from typing import Any, Self

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
_PILLOW_FILTERS = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")


@dataclass(frozen=True)
class Framing:
    height: int
    width: int
    crop: float = 1.0  # the share of the resized picture that is kept
    squash: bool = False  # resize without keeping the proportions
    interpolation: str = "bicubic"
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD
    white_level: float | None = None  # of pictures with more than 8 bits

    @classmethod
    def of_timm(cls, config: dict[str, Any]) -> Self:
        data = config.get("pretrained_cfg", config)
        _, height, width = data["input_size"]
        return cls(
            height,
            width,
            min(float(data.get("crop_pct", 0.875)), 1.0),
            data.get("crop_mode") == "squash",
            data.get("interpolation", "bicubic"),
            tuple(data["mean"]),
            tuple(data["std"]),
        )

    @classmethod
    def of_clip(cls, config: dict[str, Any], processor: dict[str, Any]) -> Self:
        size = config.get("vision_config", config).get("image_size", 224)
        return cls(
            size,
            size,
            interpolation=_PILLOW_FILTERS[processor.get("resample", 3)],
            mean=tuple(processor["image_mean"]),
            std=tuple(processor["image_std"]),
        )

    @property
    def resized(self) -> int:
        """The shorter side of a picture before it is cropped."""
        return int(max(self.height, self.width) / self.crop)

    def box(self, width: int, height: int) -> tuple[float, float, float, float]:
        """The part of a picture that resizing and then cropping keeps, so one step does both."""
        sides = [(width, self.width), (height, self.height)]
        shrunk = [int(kept / self.crop) for _, kept in sides]
        if not self.squash:
            zoom = max(shrunk[0] / width, shrunk[1] / height)
            shrunk = [int(width * zoom + 1e-6), int(height * zoom + 1e-6)]
        spans = []
        for (side, kept), length in zip(sides, shrunk, strict=True):
            margin = round((length - kept) / 2)
            spans.append((margin * side / length, (margin + kept) * side / length))
        (left, right), (top, bottom) = spans
        return left, top, right, bottom

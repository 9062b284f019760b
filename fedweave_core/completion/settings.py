"""The `completion` block of an experiment."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field

from fedweave_core.schema import Float, Schema


class CompletionSettings(Schema):
    """How missing images are filled in for training."""

    method: Literal["mask", "mean", "linear", "diffusion"] = "mask"
    trust: Float = Field(0.5, gt=0, le=1)
    service: str | None = None

    def anchored(self, base: Path) -> Self:
        """These settings with their paths made absolute."""
        return self

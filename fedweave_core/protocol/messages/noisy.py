"""The sums of a private run. One sample adds a length of at most 1 to each."""

import math
from typing import Self

import numpy as np
from pydantic import model_validator

from fedweave_core.protocol.messages.base import Contribution, SumRequest
from fedweave_core.protocol.privacy.frame import Frame
from fedweave_core.protocol.privacy.noise import Noise, noisy_slot
from fedweave_core.protocol.secure_sum.ring import Slot
from fedweave_core.protocol.start import Start

NOISY = "noisy"
LENGTH_BINS = 4.0 ** np.arange(-20, 33)  # a row's length is split between the nearest two

# What each piece of a summand is multiplied by. In each sum, the squares add up to 1.
# Empty cells take their length from the directions and sizes, and so have their two shares.
SCALE_PIECES = np.sqrt([0.05, 0.2, 0.45, 0.3, 0.75])  # count, lengths, directions, sizes, gaps
CLASS_PIECES = np.sqrt([0.06, 0.04, 0.9])  # counts, lengths, directions
HIT_PIECES = np.array(
    [1, math.sqrt(0.5), math.sqrt(0.5)]
)  # a sample is in the first, or both others


class NoisySum(SumRequest[Contribution]):
    """Each device writes the cost into its ledger, and adds its share of the noise."""

    noise: Noise
    remaining: float  # the cost of this sum and the run's later ones, which must all be affordable
    attempt: str
    abandoned: list[str]  # attempts that stay masked for good, and so have cost nothing

    @model_validator(mode="after")
    def _includes_itself(self) -> Self:
        if self.remaining < self.noise.rho:
            raise ValueError("a sum cannot cost more than the rest of its run")
        return self

    @property
    def sizes(self) -> list[list[int]]:
        """Of the vector's pieces, by modality."""
        raise NotImplementedError

    def slot(self) -> Slot:
        return noisy_slot(NOISY, sum(map(sum, self.sizes)))

    def pieces(self, vector: np.ndarray) -> list[list[np.ndarray]]:
        """Views of a vector, as `sizes` has them."""
        sections = np.split(vector, np.cumsum(list(map(sum, self.sizes)))[:-1])
        return [
            np.split(s, np.cumsum(own)[:-1]) for s, own in zip(sections, self.sizes, strict=True)
        ]

    def check_total(self, name: str, total: np.ndarray) -> None:
        """With noise, any total is possible."""


class FeatureSum(NoisySum):
    """Of the training samples' features, each modality's cut to length 1."""

    frames: list[Frame]  # in the model's order


class SumScales(FeatureSum):
    """Where the features lie, how far they spread, and which cells of a wide table are empty."""

    @property
    def sizes(self) -> list[list[int]]:
        return [
            [1, len(LENGTH_BINS), *[own.features] * 2, own.features if own.modality.columns else 0]
            for own in self.spec.sensors.values()
        ]


class SumProducts(FeatureSum):
    """For each block of features, the lower triangle of XᵀX. Off its diagonal, times √2."""

    @property
    def sizes(self) -> list[list[int]]:
        widths = [[block.stop - block.start for block in own.blocks] for own in self.frames]
        return [[width * (width + 1) // 2 for width in own] for own in widths]


class SumClasses(FeatureSum):
    """A count and a sum for each listed class, whether or not any sample has it."""

    @property
    def sizes(self) -> list[list[int]]:
        classes = len(self.spec.classes)
        return [[classes, len(LENGTH_BINS), classes * len(own.centre)] for own in self.frames]


class SumHits(NoisySum):
    """Test samples by class: those it got right, those it missed, and those mistaken for it."""

    start: Start

    @property
    def sizes(self) -> list[list[int]]:
        return [[len(self.spec.classes)] * 3]

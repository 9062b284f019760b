"""How devices see a modality's features in a noisy sum. It follows from earlier noisy totals."""

from typing import Self

import numpy as np

from fedweave_core.protocol.planning import blocks
from fedweave_core.protocol.policy import CLIP_DEVIATIONS
from fedweave_core.protocol.record import NdArray, Record


class Frame(Record):
    """Features are standardised and clipped, and then damped where they vary most."""

    centre: NdArray
    factor: NdArray
    # For each block of features, columns d at right angles. A row x becomes x - d (d·x).
    damping: list[NdArray] = []  # noqa: RUF012

    @classmethod
    def plain(cls, width: int) -> Self:
        return cls(centre=np.zeros(width), factor=np.ones(width))

    @property
    def blocks(self) -> list[slice]:
        return [slice(*bounds) for bounds in blocks(slice(0, len(self.centre)))]

    def standardised(self, features: np.ndarray) -> np.ndarray:
        """An empty cell of a wide table lies at the centre."""
        rows = (features - self.centre) * self.factor
        return np.where(np.isfinite(rows), rows, 0)

    def clipped(self, features: np.ndarray) -> np.ndarray:
        return self.standardised(features).clip(-CLIP_DEVIATIONS, CLIP_DEVIATIONS)

    def damped(self, rows: np.ndarray) -> np.ndarray:
        pieces = zip(self.blocks, self.damping, strict=True)
        return np.hstack([rows[:, own] - rows[:, own] @ d @ d.T for own, d in pieces])

"""The second trip of a secure sum: ask for the seeds that free its totals, and no others."""

from typing import Any, Self

import numpy as np

from fedweave_core.protocol.messages.base import Request
from fedweave_core.protocol.record import NdArray, Record, checked_array
from fedweave_core.protocol.secure_sum.shamir import LIMBS
from fedweave_core.protocol.secure_sum.terms import Opening


class Seeds(Record):
    """A node's own seeds, and then its shares of each neighbour's. Most are withheld."""

    shown: NdArray  # bool, owners by seeds
    limbs: NdArray  # a row for each that is shown

    @classmethod
    def of(cls, seeds: np.ndarray) -> Self:
        return cls(shown=(shown := seeds.any(-1)), limbs=seeds[shown])

    def padded(self) -> np.ndarray:
        """With zeros for those that are withheld."""
        seeds = np.zeros((*self.shown.shape, LIMBS), np.uint32)
        seeds[self.shown] = self.limbs
        return seeds


class Revealed(Record):
    """By slot."""

    seeds: dict[str, Seeds]


class Unmask(Request[Revealed]):
    """A slot that is not named here stays masked for good."""

    session: str
    openings: dict[str, Opening]

    def read(self, reply: Any) -> Revealed:
        revealed = Revealed.model_validate(reply)
        for name, opening in self.openings.items():
            if not (seeds := revealed.seeds.get(name)):
                raise ValueError("its seeds are missing")
            shape = (1 + len(opening.sealed), 1 + opening.degree)
            shown = checked_array(seeds.shown, "seeds", shape, dtype="bool")
            checked_array(seeds.limbs, "seeds", (int(shown.sum()), LIMBS), dtype="uint32")
        return revealed

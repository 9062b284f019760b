"""The second trip of a secure sum: ask for the seeds that free its totals, and no others."""

from typing import Any

from fedweave_core.protocol.messages.base import Request
from fedweave_core.protocol.record import NdArray, Record, checked_array
from fedweave_core.protocol.secure_sum.shamir import LIMBS
from fedweave_core.protocol.secure_sum.terms import Opening


class Revealed(Record):
    """By slot: the node's own seeds, and then its shares of each neighbour's."""

    seeds: dict[str, NdArray]


class Unmask(Request[Revealed]):
    """A slot that is not named here stays masked for good."""

    session: str
    openings: dict[str, Opening]

    def read(self, reply: Any) -> Revealed:
        revealed = Revealed.model_validate(reply)
        for name, opening in self.openings.items():
            shape = (1 + len(opening.sealed), 1 + opening.degree, LIMBS)
            checked_array(revealed.seeds.get(name), "seeds", shape, dtype="uint32")
        return revealed

"""What both sides of the secure sum agree on: who adds what, and who masks with whom."""

import math
from collections.abc import Collection
from itertools import pairwise

from pydantic import Field

from fedweave_core.protocol.record import NdArray, Record
from fedweave_core.protocol.secure_sum.ring import Slot
from fedweave_core.protocol.secure_sum.shamir import LIMBS

MIN_REACH = 8  # so in a sum of up to 17 nodes, each masks with all others
_TAG_BYTES = 16


class Circle(Record):
    """The nodes that add to one slot, in random order. Each masks with those near it."""

    slot: Slot
    nodes: list[str]
    masked: bool

    @property
    def reach(self) -> int:
        return max(MIN_REACH, math.ceil(math.log2(len(self.nodes))))

    @property
    def degree(self) -> int:
        return min(2 * self.reach, len(self.nodes) - 1)

    @property
    def threshold(self) -> int:
        """How many of its neighbours can stand in for a node that falls silent."""
        return self.degree // 2 + 1

    @property
    def sealed_bytes(self) -> int:
        """A neighbour's share of a node's own seed, and of the seed of each of its pairs."""
        return (1 + self.degree) * LIMBS * 4 + _TAG_BYTES

    def neighbours(self, node: str) -> list[str]:
        place, count = self.nodes.index(node), len(self.nodes)
        near = {(place + offset) % count for offset in range(-self.reach, self.reach + 1)}
        return [self.nodes[other] for other in sorted(near - {place})]

    def holds_together(self, arrived: Collection[str]) -> bool:
        """Whether masks still link all of these nodes, so that only their whole sum can show."""
        places = [place for place, node in enumerate(self.nodes) if node in arrived]
        if len(places) < 2:
            return False
        steps = [b - a for a, b in pairwise([*places, places[0] + len(self.nodes)])]
        return sum(step > self.reach for step in steps) <= 1


class Terms(Record):
    """Several sums that are taken together. Each is unmasked, or not, by itself."""

    session: str = ""
    circles: dict[str, Circle] = Field(default_factory=dict)  # by their slot's name
    keys: dict[str, str] = Field(default_factory=dict)  # each node's public key

    def slots_of(self, node: str) -> list[str]:
        return [name for name, circle in self.circles.items() if node in circle.nodes]


class Addend(Record):
    """A node's vector for one slot."""

    entries: NdArray
    sealed: NdArray | None = None  # if masked: shares of its seeds, a row for each neighbour


class Opening(Record):
    """What a node needs to help unmask one slot."""

    degree: int  # of the circle
    arrived: list[str]  # those of its neighbours, and of theirs, whose addends are in the sum
    sealed: dict[str, NdArray]  # what its neighbours among them sealed for it

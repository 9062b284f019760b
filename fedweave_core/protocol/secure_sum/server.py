"""The server's side of the secure sum."""

from collections.abc import Mapping

import numpy as np

from fedweave_core.protocol.secure_sum import shamir
from fedweave_core.protocol.secure_sum.ring import apply_masks
from fedweave_core.protocol.secure_sum.terms import Addend, Circle, Opening


class RunningSum:
    """One slot's total. Addends are added as they arrive, and none is kept."""

    def __init__(self, circle: Circle) -> None:
        self.circle = circle
        self.arrived: set[str] = set()
        self._entries = np.zeros(circle.slot.size, circle.slot.dtype)
        self._sealed: dict[str, dict[str, np.ndarray]] = {}  # by sender, then holder

    def add(self, node: str, addend: Addend) -> None:
        self._entries += addend.entries
        self.arrived.add(node)
        if addend.sealed is not None:  # a copy, as a view would hold on to the whole reply
            rows = addend.sealed.copy()
            self._sealed[node] = dict(zip(self.circle.neighbours(node), rows, strict=True))

    def opening(self, node: str) -> Opening:
        peers = self._arrived_near(node)
        near = {other for peer in peers for other in self._arrived_near(peer)}.union(peers)
        return Opening(
            degree=self.circle.degree,
            arrived=sorted(near),
            sealed={p: self._sealed[p][node] for p in peers},
        )

    def total(self, revealed: Mapping[str, np.ndarray]) -> np.ndarray:
        """The sum, given what the nodes revealed. Raises ValueError if there is none."""
        added: list[bytes] = []
        subtracted = []
        for node in self._sealed:
            own, *pairs = map(shamir.as_seed, self._seeds_of(node, revealed))
            subtracted.append(own)
            for peer, seed in zip(self.circle.neighbours(node), pairs, strict=True):
                if peer not in self.arrived:
                    (subtracted if peer < node else added).append(seed)
        apply_masks(self._entries, added, subtracted)
        return self.circle.slot.decode(self._entries)

    def _seeds_of(self, node: str, revealed: Mapping[str, np.ndarray]) -> np.ndarray:
        if node in revealed:
            return revealed[node][0]
        shares = {
            place: revealed[holder][1 + self._arrived_near(holder).index(node)]
            for place, holder in enumerate(self.circle.neighbours(node))
            if holder in revealed
        }
        if len(shares) < self.circle.threshold:
            raise ValueError("too many nodes fell silent while it was unmasked")
        return shamir.join(shares)

    def _arrived_near(self, node: str) -> list[str]:
        return [peer for peer in self._sealed[node] if peer in self.arrived]

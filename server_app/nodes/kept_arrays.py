"""Which arrays each node has kept, so that unchanged ones are not sent again."""

import itertools
import secrets
from collections.abc import Iterable

import numpy as np


class KeptArrays:
    """An array is known by its identity. A node keeps those of its last request that had any."""

    def __init__(self) -> None:
        self._prefix, self._numbers = secrets.token_hex(8), itertools.count()
        self._named: dict[int, tuple[str, np.ndarray]] = {}  # holding an array keeps its id its own
        self._held: dict[int, frozenset[str]] = {}

    def names(self, arrays: Iterable[np.ndarray]) -> dict[int, str]:
        """A name for the id of each of a request's lasting arrays."""
        named = {
            id(array): self._named.get(id(array))
            or (f"{self._prefix}-{next(self._numbers)}", array)
            for array in arrays
        }
        self._named = named or self._named
        return {key: name for key, (name, _) in named.items()}

    def exchange(self, node: int, names: Iterable[str]) -> frozenset[str]:
        """Those of `names` that the node has. From now on it counts as having all of them."""
        sent, held = frozenset(names), self._held.get(node, frozenset())
        self._held[node] = sent or held
        return sent & held

    def forget(self, node: int) -> None:
        self._held.pop(node, None)

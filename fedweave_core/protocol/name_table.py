"""Names with counts, in a table that adds up: the sum of tables lists the union of their names.

It is an invertible Bloom lookup table (Goodrich and Mitzenmacher, 2011). Each name is added to
four cells, times a random weight, so that a total does not tell how many nodes hold it.
"""

import hashlib
import secrets
from collections.abc import Mapping

import numpy as np

MAX_NAME_BYTES = 192
CELLS = 3072  # enough for about 2,300 names
BOUND = 2.0**52

_COPIES = 4
_WORD = 3  # bytes; so weighted sums stay exact in float64
_WORDS = 2 + MAX_NAME_BYTES // _WORD  # a checksum, then the name
_PLACE_VALUES = 256 ** np.arange(_WORD)


def table_length(counts: int) -> int:
    return CELLS * (1 + _WORDS + counts)


def random_weight(least: int) -> int:
    """At least `least`, and spread over three orders of magnitude."""
    return least + secrets.randbelow(2 << secrets.randbelow(11))


def write_table(names: Mapping[str, np.ndarray], counts: int) -> np.ndarray:
    """The table of these names, each with its `counts` numbers."""
    table = np.zeros((CELLS, 1 + _WORDS + counts))
    for name, numbers in names.items():
        weight = random_weight(1)
        table[_cells(name.encode())] += [weight, *(weight * _words(name.encode())), *numbers]
    return table.ravel()


def read_table(total: np.ndarray) -> dict[str, np.ndarray]:
    """The names in a sum of tables, with their summed counts. Raises ValueError for too many."""
    table = total.reshape(CELLS, -1).copy()
    names: dict[str, np.ndarray] = {}
    waiting = np.flatnonzero(table[:, 0]).tolist()
    while waiting and len(names) < CELLS:
        cell = table[place := waiting.pop()].copy()
        if (name := _only_name(cell)) and place in (cells := _cells(name)):
            if (text := name.decode()) in names:
                break
            names[text] = cell[1 + _WORDS :]
            table[cells] -= cell
            waiting += cells
    if table.any():
        raise ValueError("its names cannot be told apart")
    return names


def _only_name(cell: np.ndarray) -> bytes | None:
    if cell[0] <= 0:
        return None
    words = cell[1 : 1 + _WORDS] / cell[0]
    octets = words[2:, None].astype(np.int64) // _PLACE_VALUES % 256
    name = octets.astype(np.uint8).tobytes().rstrip(b"\0")
    return name if np.array_equal(words, _words(name)) else None


def _words(name: bytes) -> np.ndarray:
    content = hashlib.sha256(name).digest()[-2 * _WORD :] + name.ljust(MAX_NAME_BYTES, b"\0")
    return np.frombuffer(content, np.uint8).reshape(-1, _WORD) @ _PLACE_VALUES


def _cells(name: bytes) -> list[int]:
    draws, part = np.frombuffer(hashlib.sha256(name).digest(), "<u4"), CELLS // _COPIES
    return [copy * part + int(draws[copy]) % part for copy in range(_COPIES)]

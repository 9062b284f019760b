"""Which rows of a manifest must stay on one side of a split."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from hashlib import blake2b
from pathlib import Path

import numpy as np

from fedweave_core.readers.manifest.columns import Whole
from fedweave_core.readers.signals.recording import Track
from fedweave_core.readers.spelling import name_key
from fedweave_core.samples import MediaFile

_SAMPLED_BYTES = 8192
_DISTINCTIVE_CHARACTERS = 40
_DISTINCTIVE_NUMBERS = 16


class Contents:
    """A digest of every cell, so that copies and renamed files are recognised."""

    def __init__(self, columns: dict[str, list[Whole]], cut: Iterable[str]) -> None:
        """`cut` names the modalities whose recordings are cut into several samples."""
        self._columns = columns
        self._file_digest = cache(_file_digest)
        self._track_digests: dict[int, str] = {}
        self._digests = {n: [self._digest(c) for c in cells] for n, cells in columns.items()}
        # Sorted, so that renaming or reordering the modalities moves no row.
        self.rows = ["".join(sorted(set(row))) for row in zip(*self._digests.values(), strict=True)]
        self._recordings = [self._digests[name] for name in cut]

    def units(self, groups: Sequence[str] | None = None) -> list[str]:
        """A name for each row's unit: its group, or else the rows it shares content with."""
        bonds = [self.rows, *self._recordings]
        hints = [self._distinctive(name) for name in self._columns]
        if groups:
            hints = [self.rows]
            bonds = [["" if g else key for g, key in zip(groups, b, strict=True)] for b in bonds]
            bonds.append([group and f"group {name_key(group)}" for group in groups])
        units = _connect([*bonds, *hints])
        # A few shared cells can chain most rows together, and leave nothing to hold out.
        return units if 2 * max(Counter(units).values()) <= len(units) else _connect(bonds)

    def _distinctive(self, name: str) -> list[str]:
        """The digests that mean a copy: no stock phrase, and no placeholder picture."""
        digests = self._digests[name]
        counts, most = Counter(digests), max(10, len(digests) // 50)
        return [
            digest if counts[digest] <= most and _is_rich(cell) else ""
            for digest, cell in zip(digests, self._columns[name], strict=True)
        ]

    def _digest(self, cell: Whole) -> str:
        if isinstance(cell, str):
            return _hash(" ".join(cell.casefold().split()).encode())
        if isinstance(cell, np.ndarray):
            return _hash(cell.tobytes())
        if isinstance(cell, Track):
            if id(cell) not in self._track_digests:
                self._track_digests[id(cell)] = _hash(cell.steps.tobytes())
            return self._track_digests[id(cell)]
        if isinstance(cell, MediaFile):
            return self._file_digest(cell.path) or _hash(os.fsencode(cell.path.name))
        return _hash(os.fsencode(cell.reason.rpartition(os.sep)[2])) if cell else ""


def _is_rich(cell: Whole) -> bool:
    if isinstance(cell, str):
        return len(cell) >= _DISTINCTIVE_CHARACTERS
    return not isinstance(cell, np.ndarray) or len(cell) >= _DISTINCTIVE_NUMBERS


def _hash(content: bytes) -> str:
    return blake2b(content, digest_size=10).hexdigest()


def _file_digest(path: Path) -> str:
    """From the size and three pieces. A false match would only keep two rows together."""
    try:
        if not path.is_file():
            return ""
        with path.open("rb", buffering=0) as file:
            size = file.seek(0, os.SEEK_END)
            pieces = [str(size).encode()]
            for offset in sorted({0, size // 2, max(0, size - _SAMPLED_BYTES)}):
                file.seek(offset)
                pieces.append(file.read(_SAMPLED_BYTES))
    except (OSError, ValueError):
        return ""
    return _hash(b"".join(pieces))


def _connect(key_columns: Sequence[Sequence[str]]) -> list[str]:
    """For each row, the smallest key that it reaches through shared keys. "" is no key."""
    parents: dict[str, str] = {}

    def root(key: str) -> str:
        while (parent := parents.get(key, key)) != key:
            parents[key] = key = parents.get(parent, parent)
        return key

    rows = [[key for key in keys if key] or [""] for keys in zip(*key_columns, strict=True)]
    for keys in rows:
        smallest, *others = sorted({root(key) for key in keys})
        parents.update(dict.fromkeys(others, smallest))
    return [root(keys[0]) for keys in rows]

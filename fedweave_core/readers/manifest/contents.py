"""Digests of a manifest's cells, by which copies and renamed files are recognised."""

import os
from collections import Counter
from collections.abc import Hashable, Iterable
from functools import cache
from hashlib import blake2b
from pathlib import Path
from statistics import median_low
from typing import TypeVar

import numpy as np

from fedweave_core.readers.manifest.columns import Whole
from fedweave_core.readers.signals.recording import Track
from fedweave_core.samples import MediaFile, Unreadable

DISTINCTIVE_CHARACTERS = 40  # a shorter text may be a stock phrase

_SAMPLED_BYTES = 8192

Value = TypeVar("Value", bound=Hashable)


class Contents:
    """The cells of the chosen modalities, by name and row, and a digest of each."""

    def __init__(self, cells: dict[str, list[Whole]]) -> None:
        self.cells, self.file_digest = cells, cache(_file_digest)
        self._track_digests: dict[int, str] = {}
        self.digests = {name: [self._digest(cell) for cell in own] for name, own in cells.items()}

    @property
    def has_repeats(self) -> bool:
        """Whether any two rows share a cell."""
        filled = (list(filter(None, own)) for own in self.digests.values())
        return any(len(set(own)) < len(own) for own in filled)

    def _digest(self, cell: Whole) -> str:
        if isinstance(cell, str):
            return text_digest(cell)
        if isinstance(cell, np.ndarray):
            return _hash(cell.tobytes())
        if isinstance(cell, Track):
            if id(cell) not in self._track_digests:
                self._track_digests[id(cell)] = _hash(cell.steps.tobytes())
            return self._track_digests[id(cell)]
        if isinstance(cell, MediaFile):
            return self.file_digest(cell.path) or _hash(os.fsencode(cell.path.name))
        return (
            _hash(os.fsencode(cell.reason.rpartition(os.sep)[2]))
            if isinstance(cell, Unreadable)
            else ""
        )


def text_digest(text: str) -> str:
    """Equal for texts that differ only in case and spacing."""
    return _hash(" ".join(text.casefold().split()).encode())


def without_placeholders(values: Iterable[Value]) -> set[Value]:
    """The values of a column, but for those that far more rows share than share the others."""
    counts = Counter(values)
    usual = median_low(counts.values()) if len(counts) >= 20 else 0
    most = max(10, counts.total() // 50, 5 * usual)
    return {value for value, count in counts.items() if count <= most}


def _hash(content: bytes) -> str:
    return blake2b(content, digest_size=10).hexdigest()


def _file_digest(path: Path) -> str:
    """From the size and three pieces. So files that differ elsewhere match too."""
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

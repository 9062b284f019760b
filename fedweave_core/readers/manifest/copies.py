"""Find the held-out samples that repeat one of another side. They would flatter any model."""

import hashlib
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import accumulate
from pathlib import Path

import numpy as np

from fedweave_core.readers.manifest.columns import Whole
from fedweave_core.readers.manifest.contents import (
    DISTINCTIVE_CHARACTERS,
    Contents,
    without_placeholders,
)
from fedweave_core.readers.manifest.windows import UNCUT, Span
from fedweave_core.readers.signals.recording import Track
from fedweave_core.samples import MediaFile, Split

_DISTINCTIVE_NUMBERS = 16
_DISTINCTIVE_FRACTIONS = 4
_MOST_PLAIN_COPIES = 3  # a short row that is more frequent is a stock phrase


class Copies:
    """Of two sides that have the same sample, training keeps it before the test does."""

    def __init__(
        self, contents: Contents, timed: Sequence[str], rows: Sequence[int], spans: Sequence[Span]
    ) -> None:
        """Sample i was cut from `rows[i]`, at `spans[i]` of the modalities that are `timed`."""
        self._rows, self._spans = rows, spans
        digests = {n: _exact(contents.digests[n], cells) for n, cells in contents.cells.items()}
        self._whole = ["/".join(row) for row in zip(*digests.values(), strict=True)]
        self._telling = [False] * len(self._whole)
        self._files: list[list[str]] = [[] for _ in self._whole]
        recorded = set()
        first_spans = dict(zip(reversed(rows), reversed(spans), strict=True))
        for name in sorted(digests, key=lambda name: name not in timed):
            is_timed = name in timed
            keys = [(d, first_spans[r] if is_timed else UNCUT) for r, d in enumerate(digests[name])]
            rare = without_placeholders(keys)
            for row, cell in enumerate(contents.cells[name]):
                if keys[row] in rare and _is_distinctive(cell):
                    self._telling[row] = True
                    # A person's one picture beside her many recordings makes none of them a copy.
                    if isinstance(cell, Track | MediaFile) and (is_timed or row not in recorded):
                        self._files[row].append(digests[name][row])
                        recorded |= {row} if is_timed else set()

    def across_given(self, sides: Sequence[Split | None]) -> dict[int, int]:
        """For each sample with the row or a file of another side, a row that has it there."""
        counts = Counter(self._whole)
        plain = [
            [] if telling or counts[whole] > _MOST_PLAIN_COPIES or not whole.strip("/") else [whole]
            for whole, telling in zip(self._whole, self._telling, strict=True)
        ]
        found = self._find(sides, plain)
        # Short rows repeat by chance, but not most of a side.
        repeats, sizes = Counter(sides[index] for index in found), Counter(sides)
        found = {i: row for i, row in found.items() if 2 * repeats[sides[i]] > sizes[sides[i]]}
        return found | self._find(sides, self._files) | self.across_carved(sides)

    def across_carved(self, sides: Sequence[Split | None]) -> dict[int, int]:
        """The same, for whole rows only."""
        pairs = zip(self._whole, self._telling, strict=True)
        return self._find(sides, [[whole] if telling else [] for whole, telling in pairs])

    def _find(self, sides: Sequence[Split | None], keys: list[list[str]]) -> dict[int, int]:
        counts = Counter(key for own in keys for key in own)
        sharing: dict[str, list[int]] = defaultdict(list)
        for index, row in enumerate(self._rows):
            for key in keys[row]:
                if counts[key] > 1:
                    sharing[key].append(index)
        found: dict[int, int] = {}
        for side, before in (("test", ["train"]), ("val", ["train", "test"])):
            for indices in sharing.values():
                held = (index for index in indices if sides[index] == side)
                found |= self._covered(held, [i for i in indices if sides[i] in before])
        return found

    def _covered(self, held: Iterable[int], others: list[int]) -> dict[int, int]:
        """The `held` samples whose middle lies in one of the `others`."""
        others.sort(key=self._spans.__getitem__)
        starts = [self._spans[other][0] for other in others]
        reach = list(accumulate(((self._spans[other][1], other) for other in others), max))
        found = {}
        for index in held if others else ():
            middle = sum(self._spans[index]) / 2
            before = bisect_right(starts, middle)
            if self._spans[index] == UNCUT or (before and reach[before - 1][0] >= middle):
                found[index] = self._rows[reach[before - 1][1]]
        return found


def _is_distinctive(cell: Whole) -> bool:
    if isinstance(cell, str):
        return len(cell) >= DISTINCTIVE_CHARACTERS
    if isinstance(cell, np.ndarray):
        is_long = len(cell) >= _DISTINCTIVE_NUMBERS
        return is_long or int(np.count_nonzero(cell % 1 > 0)) >= _DISTINCTIVE_FRACTIONS
    return isinstance(cell, Track | MediaFile)


def _exact(digests: list[str], cells: list[Whole]) -> list[str]:
    """A media file's digest is of a few pieces, so files that share one are read in full."""
    paths: dict[str, set[Path]] = defaultdict(set)
    for digest, cell in zip(digests, cells, strict=True):
        if isinstance(cell, MediaFile):
            paths[digest].add(cell.path)
    full = {path: _full_digest(path) for own in paths.values() if len(own) > 1 for path in own}
    return [
        full.get(cell.path, digest) if isinstance(cell, MediaFile) else digest
        for digest, cell in zip(digests, cells, strict=True)
    ]


def _full_digest(path: Path) -> str:
    try:
        if path.is_file():
            with path.open("rb") as file:
                return hashlib.file_digest(file, "blake2b").hexdigest()[:20]
    except (OSError, ValueError):
        pass
    return str(path)

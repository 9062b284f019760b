"""Which rows of a manifest must stay on one side of a split, and under what name.

The name decides the side. So it rests on all of the manifest's columns, chosen or not, and on
what its files are called, not on what they hold or where their folder is.
"""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import count
from pathlib import Path
from typing import NamedTuple

from fedweave_core.readers.manifest.contents import (
    DISTINCTIVE_CHARACTERS,
    text_digest,
    without_placeholders,
)
from fedweave_core.readers.manifest.locate import Locator
from fedweave_core.readers.manifest.naming_text import DIGEST
from fedweave_core.readers.manifest.sheet import Sheet
from fedweave_core.readers.names import heading_key, name_key
from fedweave_core.readers.spelling import BLANKS
from fedweave_core.readers.splits.facts import connect, places_by

_SUFFIX = re.compile(r'\.[a-z][a-z0-9]{1,4}"?$', re.IGNORECASE)
_PICTURE = re.compile(r'\.(jpe?g|png|gif|bmp|webp|tiff?|hei[cf])"?$', re.IGNORECASE)
_ID_OR_TIME = re.compile(r"(?=.*\d)[\w-]+|(?=.*:)[\d\-:/ TZ.+]+")
_LONGEST_PATH = 1024
_LAST = "~"  # begins a key that bonds rows, but sorts after every name


class Unit(NamedTuple):
    """A row's place in a split."""

    name: str
    group: str  # "" if none of its device's rows has one
    columns: frozenset[str]


def name_units(
    sheet: Sheet,
    file_digest: Callable[[Path], str],
    devices: Sequence[str] | None,
    groups: Sequence[str] | None,
) -> list[Unit]:
    """The unit of each row. The sheet holds only text."""
    namer, blanks = _Namer(sheet, file_digest), [""] * len(sheet)
    found: dict[int, Unit] = {}
    keys = [group and f"group {name_key(group)}" for group in groups or blanks]
    for rows in places_by(devices or blanks).values():
        found.update(zip(rows, namer.of(rows, [keys[row] for row in rows]), strict=True))
    units = [found[row] for row in range(len(found))]
    if not (devices and groups):
        return units
    # A group on two devices has one name, even if one of them joined it with another.
    joined = connect([keys, [unit.group for unit in units]])
    return [unit._replace(group=group) for unit, group in zip(units, joined, strict=True)]


class _Namer:
    """Names the rows of one device at a time, as that device would."""

    def __init__(self, sheet: Sheet, file_digest: Callable[[Path], str]) -> None:
        self._sheet, find = sheet, Locator(sheet.folder).find
        keys = list(map(heading_key, sheet.headings))
        self._columns = [list(column) for column in sheet.columns]
        self._content = {p: key for p, key in enumerate(keys) if not sheet.is_bookkeeping(key)}
        self._cuts = [place for place, key in enumerate(keys) if key in ("start", "end")]
        self._is_file = cache(self._names_a_file)
        self._digest = cache(lambda text: _LAST + (file_digest(find(text)) or text_digest(text)))

    def of(self, rows: Sequence[int], groups: Sequence[str]) -> list[Unit]:
        """The unit of each of the `rows`, which have these `groups`."""
        table = [[column[row] for row in rows] for column in self._columns]
        columns = [
            ["" if len(cell) < 8 and cell.lower() in BLANKS else cell for cell in table[place]]
            for place in self._content
        ]
        files = [[cell if self._is_file(cell) else "" for cell in own] for own in columns]
        texts = [["" if self._is_file(cell) else cell for cell in own] for own in columns]
        files, texts = list(filter(any, files)), list(filter(any, texts))
        words = _words(texts, len(rows), has_files=bool(files))
        digests = [[cell and self._digest(cell) for cell in own] for own in files]

        is_cut = [any(table[place][row] for place in self._cuts) for row in range(len(rows))]
        recordings, own_files = [], []
        for paths, own in zip(files, digests, strict=True):
            cut = [c and not _PICTURE.search(path) for c, path in zip(is_cut, paths, strict=True)]
            recordings.append(_where(own, cut))
            rare = without_placeholders(paths)
            own_files.append([p * (c or p in rare) for p, c in zip(paths, cut, strict=True)])
        tails = _tails(path for own in files for path in own)
        names, copies = [], []
        for row, text in enumerate(words):
            called = min((tails[own[row]] for own in own_files if own[row]), default="")
            shared = "" if called else "".join(sorted(tails[own[row]] for own in files))
            names.append(text_digest(called or shared + text))
            copies.append(_LAST + "".join(sorted(own[row] for own in digests)) + text)

        long_texts = [
            [_LAST + text_digest(t) if len(t) >= DISTINCTIVE_CHARACTERS else "" for t in own]
            for own in texts
        ]
        hints = [_rare(own) for own in (*digests, *long_texts)]
        units = _joined([names, copies, *recordings], hints)
        joined = [""] * len(rows)
        if any(groups):
            keys = [group or unit for group, unit in zip(groups, units, strict=True)]
            joined = _joined([keys], [copies])
        filled = cache(lambda has: frozenset(_where(list(self._content.values()), has)) - {""})
        headings = [filled(tuple(map(bool, cells))) for cells in zip(*columns, strict=True)]
        return list(map(Unit, units, joined, headings or [frozenset()] * len(rows)))

    def _names_a_file(self, text: str) -> bool:
        if not 0 < len(text) <= _LONGEST_PATH or "\n" in text or text.startswith(DIGEST):
            return False
        path = os.path.join(self._sheet.folder, text)  # noqa: PTH118 (pathlib is slow)
        return bool(_SUFFIX.search(text)) or os.path.isfile(path)  # noqa: PTH113


def _words(columns: list[list[str]], rows: int, *, has_files: bool) -> list[str]:
    """A digest of each row's texts, without the ids and times in which even copies differ."""

    def digests(columns: list[list[str]]) -> list[str]:
        own = [[cell and text_digest(cell) for cell in column] for column in columns]
        return list(map("".join, map(sorted, zip(*own, strict=True)))) or [""] * rows

    telling = [c for c in columns if len(set(c)) < rows or not all(map(_ID_OR_TIME.fullmatch, c))]
    words = digests(telling)
    is_enough = has_files or (telling and 4 * len(set(words)) >= rows)
    return words if is_enough else digests(columns)


def _tails(paths: Iterable[str]) -> dict[str, str]:
    """For each path, as few of its last parts as no other path ends in."""
    parts = {path: re.split(r"[\\/]+", name_key(path.strip('"'))) for path in set(paths)}
    tails: dict[str, str] = {}
    for depth in count(1):
        ends = {path: "/".join(own[-depth:]) for path, own in parts.items()}
        counts = Counter(ends.values())
        tails |= ends
        parts = {p: own for p, own in parts.items() if counts[ends[p]] > 1 and len(own) > depth}
        if not parts:
            break
    return tails


def _where(keys: Sequence[str], chosen: Iterable[object]) -> list[str]:
    return [key if keep else "" for key, keep in zip(keys, chosen, strict=True)]


def _rare(keys: list[str]) -> list[str]:
    rare = without_placeholders(keys)
    return _where(keys, (key in rare for key in keys))


def _joined(bonds: list[list[str]], hints: list[list[str]]) -> list[str]:
    """A few shared cells can chain most rows together. Then only the bonds count."""
    units = connect([*bonds, *hints])
    return units if 2 * max(Counter(units).values()) <= len(units) else connect(bonds)

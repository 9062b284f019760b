"""Tell a table's rows and its header from whatever else stands at the top of a file."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress, zip_longest
from typing import NamedTuple

from fedweave_core.readers.signals.cells import Column, Splitter, is_blank
from fedweave_core.readers.signals.headings import find_column, hint, split_unit
from fedweave_core.readers.signals.units import meanings
from fedweave_core.readers.spelling import epoch_unit

_LONGEST_NAME = 200
_OTHER_UNITS = re.compile(r"(?i)[(\[].*[)\]]|[^ (\[]*[/%°:]\S*|-|no.?units?|counts?|lux|raw")
_NO_NAME = re.compile(r"[\d./ T-]*\d:\d\d[\d:.,]*|-?\d*[.,]\d+")
_FAULT = re.compile(r"(?i)err(or)?|ovf|overflow|fail(ed)?|timeout")


class Header(NamedTuple):
    names: list[str]
    units: list[str]  # from a row of their own
    last_line: int


class TopLines:
    """A file's first lines, by their place from 0, judged by the kinds of the table's columns."""

    def __init__(self, lines: Sequence[str], splitter: Splitter, columns: Sequence[Column]) -> None:
        self._lines, self._splitter, self._columns = lines, splitter, columns
        self._filled = [c.kind in ("numbers", "times") and not c.is_empty for c in columns]
        self._values: dict[int, list[float | None]] = {}

    def cells(self, line: int) -> list[str]:
        return [cell.strip() for cell in self._splitter.cells(self._lines[line])]

    def values(self, line: int) -> list[float | None]:
        """Of the columns that hold numbers or times."""
        if line not in self._values:
            pairs = zip(self._columns, self.cells(line), strict=False)
            self._values[line] = [
                column.read(cell) for column, cell in compress(pairs, self._filled)
            ]
        return self._values[line]

    def count_numbers(self, line: int) -> int:
        return sum(value is not None and not math.isnan(value) for value in self.values(line))

    def looks_like_row(self, line: int) -> bool:
        """Even a damaged one. A preamble's lines begin with a word."""
        values = self.values(line)
        begins_well = None not in values[:1] or _FAULT.fullmatch(self.cells(line)[0])
        return bool(begins_well) and self.count_numbers(line) >= max(1, values.count(None))

    def first_row(self, lines: list[int]) -> int:
        """The first whole row, unless a header follows it: then it was one of the preamble's."""
        width = len(self._columns)
        for place, line in enumerate(lines):
            if (
                None in self.values(line)
                or not self.count_numbers(line)
                or len(self.cells(line)) < width
            ):
                continue
            above = {self._lines[earlier] for earlier in lines[:place]}
            if not any(
                not self.count_numbers(later)
                and self._lines[later] not in above
                and len(set(self._names(later))) >= max(2, width)
                for later in lines[place + 1 : min(place + 4, len(lines) - 1)]
            ):
                return line
        raise ValueError("it holds no rows of numbers")

    def header(self, lines: list[int]) -> Header | None:
        """The last of these lines that names most columns, and the units below it."""
        found = {line: names for line in lines if (names := self._names(line))}
        if not found:
            return None
        units = [line for line in list(found)[1:] if _are_units(found[line])]

        def fit(line: int) -> tuple[int, int]:
            return len({*found[line][: len(self._columns)]} - {""}) + (not found[line][0]), line

        best = max((line for line in found if line not in units), key=fit)
        below = [line for line in units if line > best]
        stated = [re.sub(r"^[(\[](.*)[)\]]$", r"\1", u) for u in found[below[0]]] if below else []
        return Header(found[best], stated, max([best, *below]))

    def headed(self, header: Header, first_row: int) -> list[Column]:
        """The columns under their names. R does not head its row names, nor a monitor its time."""
        names, units, first = header.names, header.units, self._columns[0]
        if len(names) == len(self._columns) - 1 and (
            self._splitter.is_stamped
            or self.cells(first_row)[0] == "1"
            or (first.kind != "numbers" and not re.search("(?i)time|date", names[0]))
        ):
            names, units = ["", *names], ["", *units]
        columns = [*self._columns, *[Column()] * (len(names) - len(self._columns))]
        return [
            replace(own, heading=name or own.heading, unit=split_unit(name)[1] or unit or own.unit)
            for own, (name, unit, _) in zip(
                columns, zip_longest(names, units, columns, fillvalue=""), strict=False
            )
        ]

    def names_all(self, line: int, channels: Sequence[str]) -> bool:
        names = self._names(line) if channels else []
        return bool(names) and all(find_column(name, names) is not None for name in channels)

    def is_numbering(self, rows: list[int]) -> bool:
        """pandas heads columns 0, 1, 2, after a blank for its index."""
        cells = self.cells(rows[0])
        counted = cells[1:] if not cells[0] else cells
        counts = [[str(n + start) for n in range(len(counted))] for start in (0, 1)]
        if len(rows) < 2 or counted not in counts[: 1 + (len(counted) > 2)]:
            return False
        has_fractions = any(value and value % 1 > 0 for value in self.values(rows[1]))
        return not cells[0] or (len(counted) > 1 and has_fractions) or len(counted) > 4

    def stated_clock(self, rows: list[int]) -> tuple[float, float] | None:
        """Empatica writes the start in every column of one row, and the rate in the next."""
        if len(rows) < 3 or not epoch_unit(self.values(rows[0])[0] or 0):
            return None
        (start, *starts), (rate, *rates), (third, *_) = (self.values(n) or [0] for n in rows[:3])
        is_stated = {start} >= set(starts) and {rate} >= set(rates) and not epoch_unit(third or 0)
        return (start, rate) if is_stated and start and rate and 0 < rate < 1e5 else None

    def _names(self, line: int) -> list[str]:
        """The line as a header, which may be separated in its own way. Empty if it is none."""
        text, width = re.sub(r"^(#(?![,;\t])|[%/ ])+", "", self._lines[line]), len(self._columns)
        cells = self._splitter.cells(text)
        if len(cells) != width > 1 and (len(cells) == 1 or self._splitter.separator == " "):
            spaced = (
                re.findall(r"\S+(?: [(\[]\S*[)\]])?", text) if re.search(r"[(\[]", text) else []
            )
            others = re.split(r"\s{2,}|\t", text.strip()), spaced, text.split(",")
            cells = next((own for own in others if len(own) == width), cells)
        names = [cell.strip(" \t,;")[:_LONGEST_NAME] for cell in cells]
        while names and not names[-1]:
            names.pop()
        if not min(width, max(2, width - 1)) <= len(names) <= 2 * width + 2:
            return []
        if self._splitter.is_stamped and names[0][:1].isdigit():
            names[0] = ""
        if any(_NO_NAME.fullmatch(name) for name in names[:width]):
            return []
        named = [(own, name) for own, name in zip(self._columns, names, strict=False) if name]
        numbers = [name for own, name in named if not is_blank(name) and own.read(name) is not None]
        if not numbers:
            return names if 2 * sum(not is_blank(name) for _, name in named) >= width else []
        # Whole numbers may be names too, as in `time,630,660`.
        is_named = not (names[0][:1].isdigit() or _FAULT.fullmatch(names[0]))
        is_named &= len(numbers) > 1 or hint(names[0], "") in ("time", "clock", "sensor")
        is_full = len(names) >= width and all(names[1:]) and len(numbers) < len(named)
        return names if is_named and is_full and all(map(str.isdigit, numbers)) else []


def _are_units(cells: list[str]) -> bool:
    given = [cell for cell in cells if cell]
    return 2 * sum(bool(meanings(c) or _OTHER_UNITS.fullmatch(c)) for c in given) > len(given)

"""Find the table in a file's first lines: where it begins, its header, and how it is written."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise, zip_longest
from typing import Self

from fedweave_core.modality import DateOrder, DecimalMark, Modality
from fedweave_core.readers.signals.cells import Column, Splitter, describe_column, find_splitter
from fedweave_core.readers.signals.headings import find_column, split_unit
from fedweave_core.readers.signals.locales import Findings, with_locale
from fedweave_core.readers.signals.units import meanings
from fedweave_core.readers.spelling import epoch_unit

HEAD_LINES = 400
_SAMPLED = 6  # rows from the middle of the first lines, and as many from their end
_OTHER_UNITS = re.compile(r"[(\[].*[)\]]|.*[/%°:].*|-|no.?units?|counts?|lux|raw", re.IGNORECASE)


@dataclass(frozen=True)
class Dialect:
    """The settings that bear on a file's text. All but `skip` yield to what the file proves."""

    skip: int = 0
    separator: str | None = None
    decimal: DecimalMark | None = None
    date_order: DateOrder | None = None
    channels: tuple[str, ...] = ()  # a header that names them is not skipped

    @classmethod
    def of(cls, modality: Modality) -> Self:
        separator = {"tab": "\t", "space": " "}.get(modality.separator or "", modality.separator)
        channels = tuple(modality.channels or ()) if modality.skip else ()
        return cls(modality.skip or 0, separator, modality.decimal, modality.date_order, channels)


@dataclass(frozen=True)
class Layout:
    """All that is needed to parse any of a file's lines."""

    columns: tuple[Column, ...]
    splitter: Splitter
    lines_above: int  # the first row
    fewest_cells: int  # in a row that is whole
    has_header: bool = False
    preamble: frozenset[str] = frozenset()  # joined files repeat it
    findings: Findings = field(default_factory=Findings)
    stated_clock: tuple[float, float] | None = None  # the start and rate, where two rows give them
    numbers_above: tuple[int, ...] = ()  # lines above the table that look like rows, from 1


def find_layout(lines: Sequence[str], dialect: Dialect, last_lines: Sequence[str] = ()) -> Layout:
    """Raises ValueError if the lines hold no table of numbers."""
    filled = [n for n, line in enumerate(lines) if line.strip(' ,;|"\t')]
    usable = [n for n in filled if n >= dialect.skip]
    sample = _sample([lines[n] for n in usable if not lines[n].startswith("#")])
    splitter = find_splitter(sample, lines[usable[0]] if usable else "", dialect.separator)
    rows = [splitter.cells(line) for line in sample]
    sizes = Counter(map(len, rows))
    width = max((size for size in sizes if 3 * sizes[size] >= max(sizes.values())), default=0)
    columns = [describe_column(cells) for cells in zip_longest(*rows, fillvalue="")][:width]
    while columns and not any(row[len(columns) - 1 :][:1] not in ([], [""]) for row in rows):
        columns.pop()  # a trailing separator, unless the header names it

    table = _Table(lines, splitter, columns)
    first = table.first_row(usable)
    skipped = [n for n in filled if n < dialect.skip and table.names_all(n, dialect.channels)]
    names, units, below = table.header(skipped + [n for n in usable if n < first])
    if below is not None:  # a damaged row is still a row, to be reported
        first = next(n for n in usable if n > below and (n == first or table.holds_numbers(n)))
    body = [n for n in usable if n >= first]
    if not names and table.is_numbering(body):
        names, body = [], body[1:]
        columns[0] = replace(columns[0], heading="" if table.cells(first)[0] else "index")
    if stated_clock := None if names else table.stated_clock(body):
        body = body[2:]

    columns = [
        replace(c, heading=name or c.heading, unit=split_unit(name)[1] or unit or c.unit)
        for c, name, unit in _aligned(
            columns, names, units, bool(names) and table.is_first_extra(body)
        )
    ]
    preamble = [lines[n] for n in filled if n < body[0]]
    columns, findings = with_locale(
        columns,
        splitter,
        rows=[lines[n] for n in body],
        last_rows=last_lines,
        preamble=preamble,
        decimal=dialect.decimal,
        date_order=dialect.date_order,
    )
    return Layout(
        tuple(columns),
        splitter,
        lines_above=body[0],
        fewest_cells=min(
            len(table.columns), *(s for s in sizes if 3 * sizes[s] >= max(sizes.values()))
        ),
        has_header=bool(names) or any(column.prefix and column.heading for column in columns),
        preamble=frozenset(preamble if names else ()),
        findings=findings,
        stated_clock=stated_clock,
        numbers_above=tuple(
            n + 1 for n in filled if (below or -1) < n < first and table.is_only_numbers(n)
        ),
    )


def _sample(lines: Sequence[str]) -> list[str]:
    """Some rows of the table: late lines, of the kind that holds most digits."""

    def spread(lines: Sequence[str]) -> list[str]:
        late = lines[len(lines) // 2 :]
        return [*late[: -_SAMPLED : max(1, len(late) // _SAMPLED)], *late[-_SAMPLED:]]

    def separators(line: str) -> tuple[int, ...]:
        return *map(line.count, "\t;|"), 0 if ";" in line[:-1] or "\t" in line else line.count(",")

    if len({separators(line) for line in spread(lines)}) < 2:
        return spread(lines)
    kinds = defaultdict(list)
    for line in lines:
        kinds[separators(line)].append(line)
    digits = {kind: len(re.findall(r"\d+", " ".join(own))) for kind, own in kinds.items()}
    # Where a last column is filled only now and then, rows of two lengths are usual.
    usual = [kind for kind in kinds if 3 * digits[kind] >= max(digits.values())]
    usual.sort(key=digits.__getitem__, reverse=True)
    return [
        line
        for kind in usual[:2]
        for line in spread(kinds[kind])
        if kind is usual[0] or len(kinds[kind]) > 20
    ]


def _aligned(
    columns: list[Column], names: list[str], units: list[str], is_first_extra: bool
) -> list[tuple]:
    """Each column with its name and unit. R does not head its row names, nor a monitor its time."""
    if (
        len(names) == len(columns) - 1
        and is_first_extra
        and not re.search("(?i)time|date", names[0])
    ):
        names, units = ["", *names], ["", *units]
    triples = zip_longest(columns, names, units[: max(len(names), len(columns))])
    return [(column or Column(), name or "", unit or "") for column, name, unit in triples]


class _Table:
    """Tells rows from what stands above them, by the kinds of the table's columns."""

    def __init__(self, lines: Sequence[str], splitter: Splitter, columns: list[Column]) -> None:
        self._lines, self._splitter, self.columns = lines, splitter, tuple(columns)
        self._values: dict[int, list[float | None]] = {}

    def cells(self, line: int) -> list[str]:
        return [cell.strip() for cell in self._splitter.cells(self._lines[line])]

    def values(self, line: int) -> list[float | None]:
        """Of the columns that hold numbers or times."""
        if line not in self._values:
            pairs = zip(self.columns, self.cells(line), strict=False)
            self._values[line] = [c.read(x) for c, x in pairs if c.kind in ("numbers", "times")]
        return self._values[line]

    def holds_numbers(self, line: int) -> bool:
        return any(value is not None and not math.isnan(value) for value in self.values(line))

    def is_only_numbers(self, line: int) -> bool:
        return self.holds_numbers(line) and None not in self.values(line)

    def first_row(self, lines: list[int]) -> int:
        """The first whole row, unless a header follows it: then it was one of the preamble's."""
        rows = (
            place
            for place, line in enumerate(lines)
            if self.holds_numbers(line)
            and len(self.cells(line)) >= len(self.columns)
            and (None not in self.values(line) or self._is_damaged_row(line))
        )
        for place in rows:
            above = {self._lines[line] for line in lines[:place]}
            if not any(
                self._lines[line] not in above
                and not self.holds_numbers(line)
                and len(set(self._names(line))) >= max(2, len(self.columns))
                for line in lines[place + 1 : min(place + 4, len(lines) - 1)]
            ):
                return lines[place]
        raise ValueError("it holds no rows of numbers")

    def header(self, lines: list[int]) -> tuple[list[str], list[str], int | None]:
        """The names, the units from a row of their own, and the line of the lower."""
        found = {line: names for line in lines if (names := self._names(line))}
        units = [line for line in list(found)[1:] if _are_units(found[line])]
        if not found:
            return [], [], None

        def fit(line: int) -> tuple[int, int]:
            return len({*found[line][: len(self.columns)]} - {""}) + (not found[line][0]), line

        best = max((line for line in found if line not in units), key=fit)
        if below := [line for line in units if line > best]:
            return found[best], [unit.strip("()[]") for unit in found[below[0]]], below[-1]
        return found[best], [], best

    def names_all(self, line: int, channels: Sequence[str]) -> bool:
        names = self._names(line) if channels else []
        return bool(names) and all(find_column(name, names) is not None for name in channels)

    def is_numbering(self, body: list[int]) -> bool:
        """pandas heads columns 0, 1, 2, after a blank for its index."""
        cells = self.cells(body[0])
        counted = cells[1:] if not cells[0] else cells
        counts = [[str(n + start) for n in range(len(counted))] for start in (0, 1)]
        if len(body) < 2 or counted not in counts[: 1 + (len(counted) > 2)]:
            return False
        has_fractions = any(value and value % 1 > 0 for value in self.values(body[1]))
        return not cells[0] or (len(counted) > 1 and has_fractions) or len(counted) > 4

    def is_first_extra(self, body: list[int]) -> bool:
        """Whether the first column holds words, times or a count, and so may lack a heading."""
        firsts = [self.values(line)[0] or 0 for line in body[:3] if self.values(line)]
        counts = all(a % 1 == 0 and b - a > 0 for a, b in pairwise(firsts))
        return self.columns[0].kind != "numbers" or counts

    def stated_clock(self, body: list[int]) -> tuple[float, float] | None:
        """Empatica writes the start in every column of one row, and the rate in the next."""
        if len(body) < 3 or not epoch_unit(self.values(body[0])[0] or 0):
            return None
        (start, *starts), (rate, *rates), (third, *_) = (self.values(n) or [0] for n in body[:3])
        is_stated = {start} >= set(starts) and {rate} >= set(rates) and not epoch_unit(third or 0)
        return (start, rate) if is_stated and start and rate and 0 < rate < 1e5 else None

    def _is_damaged_row(self, line: int) -> bool:
        return 2 * self.values(line).count(None) < len(self.values(line)) and not self._names(line)

    def _names(self, line: int) -> list[str]:
        """The line as a header, which may be separated in its own way. Empty if it is none."""
        text, width = self._lines[line].lstrip("#%/ "), len(self.columns)
        if self._lines[line].startswith(("#,", "#;", "#\t")):
            text = self._lines[line]
        ways = [self._splitter.cells(text)]
        if len(ways[0]) != width > 1:
            glued = (
                re.findall(r"\S+(?: [(\[]\S*[)\]])?", text) if "(" in text or "[" in text else []
            )
            others = [re.split(r"\s{2,}|\t", text.strip()), glued, text.split(",")]
            ways = [cells for cells in others if len(cells) == width] + ways
        names = [cell.strip(" \t,;") for cell in ways[0]]
        while names and not names[-1]:
            names.pop()
        if self._splitter.is_stamped and names[:1] and names[0][:1].isdigit():
            names[0] = ""
        values = [c.read(name) for c, name in zip(self.columns, names, strict=False) if name]
        numbers = [value for value in values if value is not None]
        is_wide = width - 1 <= len(names) and (len(names) >= width or len(names) > 1)
        is_full = len(names) >= width and all(names[1:])
        if (
            not is_wide
            or len(names) > 2 * width + 2
            or len(numbers) == len(values)
            or (numbers and not (is_full and all(0 <= n < 1e5 and n % 1 == 0 for n in numbers)))
            or (numbers and names[0][:1].isdigit())
            or 2 * len(values) < width
        ):
            return []
        return names


def _are_units(cells: list[str]) -> bool:
    given = [cell for cell in cells if cell]
    return 2 * sum(bool(meanings(c) or _OTHER_UNITS.fullmatch(c)) for c in given) > len(given)

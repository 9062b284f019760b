"""Find the table in a file's first lines: where it begins, its header, and how it is written."""

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise, zip_longest
from typing import Self

from fedweave_core.modality import DateOrder, DecimalMark, Modality
from fedweave_core.readers.signals.cells import Column, Splitter, describe_column, find_splitter
from fedweave_core.readers.signals.header import TopLines
from fedweave_core.readers.signals.headings import hint
from fedweave_core.readers.signals.locales import Findings, with_locale

HEAD_LINES = 400
MAX_COLUMNS = 70_000  # for a vector in one row
_TOO_WIDE = f"a line is longer than {MAX_COLUMNS:,} cells, the limit. Give each step a line"
NO_TEXT = Splitter("")  # of an array
_SAMPLED = 6  # rows from the middle of the first lines, and as many from their end
_SENSOR_TAG = re.compile(r"(?i)(sensor|source|device|node|stream)[ _]?(id|type|name)?")


@dataclass(frozen=True)
class Dialect:
    """The settings that bear on a file's text. All but `skip` yield to what the file proves."""

    skip: int = 0
    separator: str | None = None
    decimal: DecimalMark | None = None
    date_order: DateOrder | None = None
    sheet: str | None = None
    channels: tuple[str, ...] = ()  # a header that names them is not skipped

    @classmethod
    def of(cls, modality: Modality) -> Self:
        separator = {"tab": "\t", "space": " "}.get(modality.separator or "", modality.separator)
        channels = tuple(modality.channels or ()) if modality.skip else ()
        return cls(
            modality.skip or 0,
            separator,
            modality.decimal,
            modality.date_order,
            modality.sheet,
            channels,
        )


@dataclass(frozen=True)
class Layout:
    """All that is needed to parse any of a file's lines."""

    columns: tuple[Column, ...]
    splitter: Splitter = NO_TEXT
    lines_above: int = 0  # the first row
    fewest_cells: int = 0  # in a row that is whole
    has_header: bool = False
    preamble: frozenset[str] = frozenset()  # joined files repeat it
    findings: Findings = field(default_factory=Findings)
    stated_clock: tuple[float, float] | None = None  # the start and rate, where two rows give them
    numbers_above: tuple[int, ...] = ()  # lines above the table that look like rows, from 1


def find_layout(lines: Sequence[str], dialect: Dialect, last_lines: Sequence[str] = ()) -> Layout:
    """Raises ValueError if the lines hold no table of numbers."""
    if max(map(len, lines)) > 32 * MAX_COLUMNS:
        raise ValueError(_TOO_WIDE)
    filled = [n for n, line in enumerate(lines) if line.strip(' ,;|"\t')]
    usable = filled[bisect_left(filled, dialect.skip) :]
    sample = _sample([lines[n] for n in usable if lines[n][0] != "#"])
    splitter = find_splitter(sample, lines[usable[0]] if usable else "", dialect.separator)
    cells = [splitter.cells(line) for line in sample]
    columns, fewest_cells = _columns(cells)

    top = TopLines(lines, splitter, columns)
    whole = top.first_row(usable)
    skipped = [n for n in filled[: len(filled) - len(usable)] if top.names_all(n, dialect.channels)]
    header = top.header(skipped + usable[: usable.index(whole)])
    # Between the header and the first whole row, damaged ones are rows too.
    between = [n for n in filled[: filled.index(whole)] if not header or n > header.last_line]
    between = [n for n in between if top.looks_like_row(n)]
    first = next((n for n in between if header and n >= dialect.skip), whole)
    body, stated_clock = usable[usable.index(first) :], None
    if header:
        columns = top.headed(header, whole)
    elif top.is_numbering(body):
        columns[0] = replace(columns[0], heading="" if top.cells(body.pop(0))[0] else "index")
    elif stated_clock := top.stated_clock(body):
        body = body[2:]

    preamble, rows = [lines[n] for n in filled[: filled.index(body[0])]], [lines[n] for n in body]
    _require_one_sensor(columns, splitter, rows, cells)
    columns, findings = with_locale(
        columns,
        splitter,
        rows=rows,
        sample=cells,
        last_rows=last_lines,
        preamble=preamble,
        decimal=dialect.decimal,
        date_order=dialect.date_order,
    )
    return Layout(
        tuple(columns),
        splitter,
        lines_above=body[0],
        fewest_cells=fewest_cells,
        has_header=bool(header) or any(column.prefix and column.heading for column in columns),
        preamble=frozenset(preamble if header else ()),
        findings=findings,
        stated_clock=stated_clock,
        numbers_above=tuple(n + 1 for n in between if n < first),
    )


def _columns(rows: Sequence[Sequence[str]]) -> tuple[list[Column], int]:
    """As these rows have them, and the fewest cells of a row that is whole."""
    counts = Counter(map(len, rows))
    most = max(counts.values(), default=0)
    sizes = [size for size in counts if counts[size] >= min(most, max(3, most / 3))] or [0]
    if max(counts, default=0) > MAX_COLUMNS:
        raise ValueError(_TOO_WIDE)
    cells = list(zip_longest(*rows, fillvalue=""))[: max(sizes)]
    while cells and not "".join(cells[-1]).strip():
        cells.pop()  # a trailing separator, unless the header names it
    return list(map(describe_column, cells)), min(len(cells), *sizes)


def _require_one_sensor(
    columns: Sequence[Column], splitter: Splitter, rows: Sequence[str], sample: Sequence[list[str]]
) -> None:
    """Rows of two sensors would be read as one that swings between them."""
    for place, column in enumerate(columns):
        is_tag = _SENSOR_TAG.fullmatch(column.heading)
        may_be_tags = column.kind == "words" or column.heading.lower() == "type"
        may_be_tags |= bool(is_tag and hint(column.heading, column.unit))
        if not may_be_tags or len({"".join(row[place : place + 1]) for row in sample}) < 2:
            continue
        cells = [splitter.cells(row) for row in rows[:100]]
        tags = ["".join(row[place : place + 1]).strip() for row in cells]
        names = sorted(set(filter(None, tags)))
        if len(names) < 2 or sum(a != b for a, b in pairwise(tags)) < max(5, 2 * len(names)):
            continue
        # Each of them once for every time stamp.
        in_rounds = tags[len(names) :] == tags[: -len(names)]
        in_rounds &= 2 < len({row[0] for row in cells}) <= len(cells) // len(names) + 2
        if is_tag or (place and in_rounds) or all(hint(n, "") == "sensor" for n in names):
            raise ValueError(
                f"its rows are of sensors that take turns ({', '.join(names):.80}). "
                "Give each a file, or columns of its own"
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

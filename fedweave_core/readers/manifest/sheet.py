"""A CSV file of text cells, as spreadsheets save it."""

import csv
import io
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from fedweave_core.errors import DataError, suggest
from fedweave_core.readers.names import heading_key

MAX_ROWS = 2_000_000
MAX_BYTES = 2**30
MAX_COLUMNS = 16_384
MAX_CELL_CHARACTERS = 1_000_000
SEPARATORS = ",;\t|"
_TITLE_LINES = 50


@dataclass(frozen=True)
class Sheet:
    """Rows under headings. Headings match whatever their case and spacing."""

    name: str
    folder: Path  # where relative paths start
    headings: list[str]
    rows: Sequence[Sequence[Any]]  # text, or Python values when they come from Python
    lines: Sequence[int] | None = None  # of each row in the file
    separator: str = ","

    def where(self, row: int) -> str:
        """A row's place, for a message."""
        place = f"line {self.lines[row]}" if self.lines else f"row {row + 1}"
        return f"{self.name}, {place}"

    def column(self, heading: str) -> list[Any] | None:
        """The cells under `heading`, or None if there is no such column."""
        alike = [i for i, h in enumerate(self.headings) if heading_key(h) == heading_key(heading)]
        found = [i for i in alike if self.headings[i] == heading] or alike
        if len(found) > 1:
            raise DataError(f"{self.name} has {len(found)} columns '{heading}'. Keep one.")
        return [row[found[0]] for row in self.rows] if found else None

    def require(self, heading: str) -> list[Any]:
        """The cells under `heading`."""
        if (cells := self.column(heading)) is None:
            raise DataError(
                f"{self.name} has no column '{heading}'. {suggest(heading, self.headings)} "
                f"Its headings are: {', '.join(self.headings):.300}"
            )
        return cells


def read_sheet(path: Path, expected: Collection[str]) -> Sheet:
    """The rows under the line that has the most of the `expected` headings."""
    text = _read_text(path)
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS))
    title_lines, separator = _find_header(text, expected)
    records = _records(path, text, title_lines, separator)
    _, headings = next(records, (0, []))
    if len(headings) > MAX_COLUMNS:
        raise DataError(f"{path} has over {MAX_COLUMNS:,} columns. Give a vector one column.")
    width = max((i + 1 for i, heading in enumerate(headings) if heading), default=0)
    headings = headings[:width]

    rows: list[list[str]] = []
    lines = []
    for line, cells in records:
        if any(cells[width:]):
            raise DataError(
                f"{path}, line {line} has more cells than the {width} headings. "
                f"Put double quotes around a cell that holds {separator!r}."
            )
        cells = cells[:width] + [""] * (width - len(cells))
        if cells != headings:  # joined files repeat their header
            rows.append(cells)
            lines.append(line)
        if len(rows) > MAX_ROWS or len(rows) * width > MAX_BYTES // 8:
            raise DataError(f"{path} has over {len(rows) - 1:,} rows, the limit. Use a part of it.")
    if not rows:
        raise DataError(f"{path} has no rows. It needs a line of headings, then a row per sample.")
    return Sheet(str(path), path.parent, headings, rows, lines, separator)


def _read_text(path: Path) -> str:
    if not path.is_file():
        problem = "is not a file" if path.exists() else "does not exist"
        raise DataError(f"{path} {problem}. Name a CSV file.")
    if path.stat().st_size > MAX_BYTES:
        raise DataError(f"{path} is over 1 GiB, the limit. Move long cells into files.")
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise DataError(
            f"{path}, line {line} is not UTF-8 text. Save the file as 'CSV UTF-8'."
        ) from None


def _find_header(text: str, expected: Collection[str]) -> tuple[int, str]:
    """How many lines stand above the header, and its separator."""
    keys = {heading_key(heading) for heading in expected}

    def fit(line: str, separator: str) -> tuple[int, int]:
        cells = [heading_key(cell) for cell in line.split(separator, MAX_COLUMNS)]
        return len(keys.intersection(cells)), sum(map(bool, cells))

    head = text[:MAX_CELL_CHARACTERS].split("\n", _TITLE_LINES)[:_TITLE_LINES]
    fits = {(n, s): fit(line, s) for n, line in enumerate(head) for s in SEPARATORS}
    # Between equal lines the first wins; within a line, the separator that gives more cells.
    best = max(fits, key=lambda place: (fits[place][0], -place[0], fits[place][1]))
    return best if fits[best][0] else max(fits, key=lambda place: fits[place][1] > 1)


def _records(path: Path, text: str, skip: int, separator: str) -> Iterator[tuple[int, list[str]]]:
    lines = islice(io.StringIO(text), skip, None)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = skip + 1
    try:
        for record in reader:
            if any(cells := [cell.strip() for cell in record]):
                yield line, cells
            line = skip + reader.line_num + 1
    except csv.Error as error:
        raise DataError(
            f"{path}, line {line} cannot be read as CSV ({error}). Put double quotes around "
            'the whole cell, and write a quote inside it as "".'
        ) from None

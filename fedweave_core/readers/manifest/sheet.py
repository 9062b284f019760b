"""Columns under headings: what every source of samples becomes."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, Self

import numpy as np

from fedweave_core.errors import DataError, suggest
from fedweave_core.readers.names import heading_key

MAX_ROWS = 2_000_000
MAX_COLUMNS = 16_384
MAX_CELLS = 2**27
LABEL = "label"
BOOKKEEPING = (LABEL, "device", "split", "group", "start", "end")
_BETWEEN = "\0"


class PackedColumn(Collection[str]):
    """Text cells in a few long strings. A string for each cell would take ten times the memory."""

    def __init__(self) -> None:
        self._blocks: list[str] = []
        self._size = 0

    def extend(self, cells: Collection[str]) -> None:
        self._blocks.append(_BETWEEN.join(cells))
        self._size += len(cells)

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[str]:
        return chain.from_iterable(block.split(_BETWEEN) for block in self._blocks)

    def __contains__(self, cell: object) -> bool:
        return cell in list(self)


@dataclass(frozen=True)
class Sheet:
    """Headings match whatever their case and spacing."""

    name: str
    folder: Path  # where relative paths start
    headings: list[str]
    columns: Sequence[Collection[Any]]  # text, or Python values when they come from Python
    lines: Sequence[int | str] | None = None  # of each row: its line, or the file that it is for
    separator: str = ","
    label: str = LABEL  # the heading of the answers
    ends_abruptly: bool = False  # whether the last row has no end of line
    lacks_last_cells: bool = False  # whether the last row alone is short of cells
    of_folders: bool = False  # whether the labels are the names of folders
    of_logs: bool = False  # whether the rows are the stretches of logs that label themselves

    def __len__(self) -> int:
        return len(self.columns[0])

    def place(self, row: int) -> str:
        """A row's place in the sheet, for a message."""
        line = self.lines[row] if self.lines else f"row {row + 1}"
        return line if isinstance(line, str) else f"line {line}"

    def where(self, row: int) -> str:
        return f"{self.name}, {self.place(row)}"

    def find(self, heading: str) -> int | None:
        """The number of the column, if there is one."""
        alike = self._numbers.get(heading_key(heading), [])
        found = [i for i in alike if self.headings[i] == heading] or alike
        if len(found) > 1:
            raise DataError(f"{self.name} has {len(found)} columns '{heading}'. Keep one.")
        return found[0] if found else None

    def locate(self, heading: str, remedy: str = "") -> int:
        """The number of a column that must be there."""
        if (number := self.find(heading)) is None:
            if heading == self.label:
                remedy = "The setting `label` names the column of classes. "
            raise DataError(
                f"{self.name} has no column '{heading}'. {suggest(heading, self.headings)} "
                f"{remedy}Its headings are: {', '.join(self.headings):.300}"
            )
        return number

    def column(self, heading: str) -> list[Any] | None:
        """The cells under `heading`, or None if there is no such column."""
        return None if (number := self.find(heading)) is None else _cells(self.columns[number])

    def text(self, heading: str) -> list[str] | None:
        """The same, as text."""
        return None if (number := self.find(heading)) is None else as_text(self.columns[number])

    def require(self, heading: str) -> list[str]:
        """The text under `heading`."""
        return as_text(self.columns[self.locate(heading)])

    def select(self, rows: Iterable[int]) -> Self:
        """These rows, which keep their places in messages."""
        rows = list(rows)
        columns = [
            column[rows]
            if isinstance(column, np.ndarray)
            else list(map(list(column).__getitem__, rows))
            for column in self.columns
        ]
        lines = [self.lines[row] if self.lines else self.place(row) for row in rows]
        return replace(self, columns=columns, lines=lines)

    def is_bookkeeping(self, heading: str) -> bool:
        return heading_key(heading) in (*BOOKKEEPING, heading_key(self.label))

    @cached_property
    def _numbers(self) -> dict[str, list[int]]:
        numbers = defaultdict(list)
        for number, heading in enumerate(self.headings):
            numbers[heading_key(heading)].append(number)
        return numbers


def check_size(name: object, rows: int, columns: int) -> None:
    """Raises DataError for a table past a limit."""
    if columns > MAX_COLUMNS:
        raise DataError(f"{name} has over {MAX_COLUMNS:,} columns. Give a vector one column.")
    if rows > (most := min(MAX_ROWS, MAX_CELLS // max(columns, 1))):
        raise DataError(f"{name} has over {most:,} rows, the limit. Use a part of it.")


def as_text(column: Collection[Any]) -> list[str]:
    if isinstance(column, PackedColumn):
        return list(column)
    return [cell if type(cell) is str else _as_text(cell) for cell in _cells(column)]


def is_array(value: Any) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0


def _cells(column: Collection[Any]) -> list[Any]:
    if isinstance(column, np.ndarray) and column.ndim == 1:
        return [None if number != number else number for number in column.tolist()]
    return list(column)


def _as_text(value: Any) -> str:
    if value is None:
        return ""
    return f"<{len(value)} values>" if is_array(value) else str(value)

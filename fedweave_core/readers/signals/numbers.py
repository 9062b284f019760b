"""Tables of numbers: from a logger's text, a workbook, a `.npy` file or Python."""

import io
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any, BinaryIO, TextIO

import numpy as np

from fedweave_core.errors import DataError
from fedweave_core.readers.signals.cells import Column
from fedweave_core.readers.signals.headings import split_unit
from fedweave_core.readers.signals.layout import HEAD_LINES, Dialect, Layout, find_layout
from fedweave_core.readers.signals.rows import OTHER_HEADER, Flaw, Rows, parse_rows
from fedweave_core.readers.signals.workbook import workbook_as_text
from fedweave_core.readers.sources.files import WORKBOOK_SUFFIXES

MAX_FILE_BYTES = 2**30
MAX_STEPS = 20_000_000
LARGEST = float(np.finfo(np.float32).max)
_CHARACTERS_AT_ONCE = 2**22
_LAST_BYTES = 4096
_LAST_LINES = 30

# Picks the column whose cells are wanted as text.
TextPicker = Callable[[tuple[Column, ...]], int | None]


@dataclass(frozen=True, eq=False)
class Numbers:
    """All the columns of one file or array."""

    source: str
    layout: Layout
    rows: Rows

    @property
    def columns(self) -> tuple[Column, ...]:
        return self.layout.columns

    @property
    def values(self) -> np.ndarray:
        return self.rows.values

    def flat(self) -> np.ndarray:
        """As a vector: row after row, without words and without pandas's index."""
        if lost := [flaw for flaw in self.rows.flaws if flaw.column is None]:
            raise DataError(f"{self.source}, line {lost[0].lines[0]}: {lost[0].problem}")
        self.require_one_reading()
        index = "" if self.layout.has_header else "index"
        kept = [
            column.kind != "words" and (place > 0 or column.heading != index)
            for place, column in enumerate(self.columns)
        ]
        return self.values[:, kept].ravel()

    def require_one_reading(self) -> None:
        if cell := self.layout.findings.open.get("decimal"):
            raise DataError(
                f"{self.source}: the mark in {cell} could be a decimal one or group thousands. "
                'Set `decimal` to "." or ","'
            )


def read_numbers(
    path: Path, dialect: Dialect | None = None, as_text: TextPicker | None = None
) -> Numbers:
    """Raises DataError, naming the file, if it holds no such table."""
    dialect = dialect or Dialect()
    try:
        if not path.is_file():
            raise ValueError("no such file")
        if (size := path.stat().st_size) > MAX_FILE_BYTES:
            raise ValueError("over 1 GiB, the limit; cut it into several files")
        if path.suffix.lower() == ".npy":
            return _read_npy(path)
        if path.suffix.lower() in WORKBOOK_SUFFIXES:
            plain = replace(dialect, separator="\t", decimal=".")
            return _read_string(str(path), workbook_as_text(path, dialect.sheet), plain, as_text)
        # Only a heading can be other than ASCII, so a wrong encoding spoils no number.
        with path.open("rb") as file:
            _refuse_too_many_lines(file, size)
            file.seek(max(0, size - _LAST_BYTES))
            end = file.read().decode(errors="replace")
            file.seek(0)
            with io.TextIOWrapper(file, "utf-8-sig", "replace") as text:
                return _read_text(str(path), text, end, dialect, as_text)
    except (OSError, ValueError, EOFError) as error:
        raise DataError(f"{path}: {getattr(error, 'strerror', None) or error}") from error


def as_numbers(source: str, value: Any) -> Numbers:
    """An array, nested lists or a data frame, a row per step."""
    try:
        if hasattr(value, "to_csv") and hasattr(value, "columns"):
            has_dates = value.index.dtype.kind == "M"
            if has_dates or any(dtype.kind not in "biuf" for dtype in value.dtypes):
                return _read_string(source, value.to_csv(index=has_dates), Dialect(), None)
        values = np.asarray(value)
        if values.dtype.kind not in "biufO" or values.ndim > 2 or not values.size:
            raise ValueError(f"it holds {values.dtype} of shape {values.shape}")
        values = values.astype(np.float64).reshape(len(np.atleast_1d(values)), -1)
    except (ValueError, TypeError) as error:
        raise DataError(f"{source}: expected numbers, a row per step, but {error}") from error
    rows = Rows(values, np.arange(1, len(values) + 1), [])
    headings = list(getattr(value, "columns", ()))
    if not any(isinstance(heading, str) and not heading.isdigit() for heading in headings):
        return Numbers(source, Layout((Column(),) * values.shape[1]), rows)
    columns = tuple(Column(name, split_unit(name)[1]) for name in map(str, headings))
    return Numbers(source, Layout(columns, has_header=True), rows)


def without_nuls(text: str) -> str:
    """Loggers pad with them, and a power cut leaves blocks of them."""
    return re.sub("\0+", " ", text) if "\0" in text else text


def _read_string(source: str, text: str, dialect: Dialect, as_text: TextPicker | None) -> Numbers:
    return _read_text(source, io.StringIO(text), text[-_LAST_BYTES:], dialect, as_text)


def _refuse_too_many_lines(file: BinaryIO, size: int) -> None:
    """Counting them takes a fraction of the time that parsing would."""
    if size > 2 * MAX_STEPS:
        blocks = iter(lambda: file.read(_CHARACTERS_AT_ONCE), b"")
        count = sum(block.count(b"\n") or block.count(b"\r") for block in blocks)
        if count > MAX_STEPS + HEAD_LINES:
            raise ValueError(f"over {MAX_STEPS:,} rows, the limit; cut it into several files")


def _read_npy(path: Path) -> Numbers:
    with path.open("rb") as file:
        np.lib.format.read_magic(file)
    # Mapped, so that a header which promises more than the file holds allocates nothing.
    return as_numbers(str(path), np.lib.format.open_memmap(path, mode="r"))


def _read_text(
    source: str, file: TextIO, end: str, dialect: Dialect, as_text: TextPicker | None
) -> Numbers:
    head = "".join(islice(file, min(dialect.skip, MAX_STEPS) + HEAD_LINES))
    if re.search(r"\0(?:[^\0]\0){3}|^PK\0|^PK\x03", head[:_LAST_BYTES]):
        raise ValueError("not a text file; save it as 'CSV UTF-8' or .npy")
    lines = without_nuls(head).split("\n")
    layout = find_layout(lines, dialect, end.splitlines()[1:][-3:-1])
    place = as_text(layout.columns) if as_text else None
    flaws = [Flaw(layout.numbers_above, "above the table")] if layout.numbers_above else []
    parts: list[Rows] = []
    line, count, lost = layout.lines_above + 1, 0, 0
    for text, is_last in _blocks("\n".join(lines[layout.lines_above :]), file):
        text = _without_ending(text, line, layout, flaws) if is_last else text
        parts.append(parse_rows(text, layout, line, place))
        flaws += parts[-1].flaws
        if headers := [flaw for flaw in parts[-1].flaws if flaw.problem == OTHER_HEADER]:
            raise ValueError(f"line {headers[0].lines[0]} heads another table. Give each a file")
        line, count = line + text.count("\n"), count + len(parts[-1].lines)
        lost += sum(len(flaw.lines) for flaw in parts[-1].flaws if flaw.column is None)
        if lost > max(10, count // 3) or not count:
            raise ValueError(
                f"{lost:,} lines do not fit the table that begins in line "
                f"{layout.lines_above + 1}. Set `skip` or `separator`, or keep one table in a file"
            )
    return Numbers(source, layout, replace(_joined(parts, count), flaws=flaws))


def _joined(parts: list[Rows], count: int) -> Rows:
    """Empties `parts` as it goes, so that a long log is not held twice."""
    if len(parts) == 1:
        return parts[0]
    lines = np.concatenate([part.lines for part in parts])
    texts = [part.texts for part in parts if part.texts is not None]
    values = np.empty((count, parts[0].values.shape[1]))
    while parts:
        own = parts.pop().values
        values[count - len(own) : count], count = own, count - len(own)
    return Rows(values, lines, [], np.concatenate(texts) if texts else None)


def _blocks(head: str, file: TextIO) -> Iterator[tuple[str, bool]]:
    """Whole lines, some megabytes at a time, and whether they are the last."""
    rest = iter(lambda: without_nuls(file.read(_CHARACTERS_AT_ONCE) + file.readline()), "")
    block = head + next(rest, "")
    for following in chain(rest, [""]):
        if len(following) < _LAST_BYTES:  # the ending is judged by the rows before it
            block, following = block + following, ""
        yield block, not following
        if not following:
            return
        block = following


def _without_ending(text: str, first_line: int, layout: Layout, flaws: list[Flaw]) -> str:
    """Without rows of totals, or a last line that stops inside its last number."""
    lines = text.rstrip().rsplit("\n", _LAST_LINES)
    kept, problem, column = len(lines), "totals or a remark", layout.columns[0]

    def is_worded(line: str) -> bool:
        cell = "".join(layout.splitter.cells(line)[:1]).strip()
        return cell[:1].isalpha() and column.read(cell) is None

    if column.kind in ("numbers", "times"):
        while kept > 1 and is_worded(lines[kept - 1]):
            kept -= 1
    elif len(layout.columns) > 2 and kept > 1 and lines[-1].lower().startswith("total"):
        kept -= not lines[-2].lower().startswith("total")
    if kept == len(lines) > _LAST_LINES and "\n" not in text[len(text.rstrip()) :]:
        *usual, last = map(_last_digits, lines[1:])
        # A fraction that never ends in 0 is written only as long as it needs to be.
        is_fixed = len(set(usual)) == 1 and (
            not usual[0][0] or any(n[-1:] == "0" for n in lines[:-1])
        )
        if is_fixed and last < usual[0]:
            kept, problem = kept - 1, "it is unfinished"
    if kept == len(lines):
        return text
    text = "\n".join(lines[:kept])
    first = first_line + text.count("\n") + 1
    flaws.append(Flaw(range(first, first + len(lines) - kept), problem))
    return text


def _last_digits(line: str) -> tuple[int, int]:
    """Whether the line ends in a fraction, and how many digits its end has."""
    rest = line.rstrip("0123456789")
    return rest.endswith("."), len(line) - len(rest)

"""Tables of numbers: a `.npy` file, or a CSV as loggers and spreadsheets write it."""

import csv
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from fedweave_core.errors import DataError
from fedweave_core.readers.spelling import BLANKS, parse_number, parse_time

MAX_FILE_BYTES = 2**30
MAX_STEPS = 20_000_000
LARGEST = float(np.finfo(np.float32).max)
_HEAD_LINES = 200
_CELLS_AT_ONCE = 200_000
_NOT_A_NAME = re.compile(r"-\d+|-?\d*[.,]\d+(e.*)?|.*\d:\d\d.*")
_UNIT = re.compile(r"|[(\[].*[)\]]|.*/s.*|.?[sgtv]|sec|deg|rad|hz|.?pa|.?c|%|-", re.IGNORECASE)


@dataclass(frozen=True)
class Numbers:
    """The numeric columns of a file. A blank cell is NaN."""

    source: str
    values: np.ndarray  # rows by columns
    headings: list[str] | None = None
    timestamps: int | None = None  # the column that held dates or times of day, now seconds


def read_numbers(path: Path) -> Numbers:
    """Raises DataError, naming the file, if it holds no such table."""
    try:
        if not path.is_file():
            raise ValueError("no such file")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ValueError("over 1 GiB, the limit; cut it into several files")
        if path.suffix.lower() == ".npy":
            return _read_npy(path)
        # Only a unit in a heading can be other than ASCII, so the encoding does not matter.
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            return _read_csv(str(path), file)
    except (OSError, ValueError, EOFError, csv.Error) as error:
        raise DataError(f"{path}: {getattr(error, 'strerror', None) or error}") from error


def as_numbers(source: str, value: Any) -> Numbers:
    """An array, nested lists or a data frame, a row per step."""
    try:
        values = np.asarray(value)
        if values.dtype.kind not in "biufO" or values.ndim > 2 or not values.size:
            raise ValueError(f"it holds {values.dtype} of shape {values.shape}")
        values = values.astype(np.float64).reshape(len(np.atleast_1d(values)), -1)
    except (ValueError, TypeError) as error:
        raise DataError(f"{source}: expected numbers, a row per step, but {error}") from error
    headings = list(getattr(value, "columns", ()))
    return Numbers(source, values, headings if any(isinstance(h, str) for h in headings) else None)


def _read_npy(path: Path) -> Numbers:
    with path.open("rb") as file:
        np.lib.format.read_magic(file)
    # Mapped, so that a header which promises more than the file holds allocates nothing.
    return as_numbers(str(path), np.lib.format.open_memmap(path, mode="r"))


def _read_csv(source: str, file: Iterable[str]) -> Numbers:
    lines = (line.rstrip() for line in file if line.strip(' ,;|"\t\n'))
    head = list(islice(lines, _HEAD_LINES))
    if any("\0" in line for line in head):
        raise ValueError("not a text file; save it as 'CSV UTF-8' or .npy")
    separator = _separator(head)
    rows = _split(chain(head, lines), separator)
    top = list(islice(rows, _HEAD_LINES))
    first, header = _layout(top)
    width = max(len(header or ()), Counter(map(len, top[first:])).most_common(1)[0][0])

    parsers = [_parser(cells) for cells in islice(zip_longest(*top[first:], fillvalue=""), width)]
    parsers += [parse_number] * (width - len(parsers))
    kept = [column for column, parser in enumerate(parsers) if parser]
    body = (r for r in chain(top[first:], rows) if r != header and not r[0].startswith("#"))
    blocks: list[np.ndarray] = []
    while block := list(islice(body, max(1, _CELLS_AT_ONCE // width))):
        blocks.append(_convert(block, parsers))
        if sum(map(len, blocks)) > MAX_STEPS:
            raise ValueError(f"over {MAX_STEPS:,} rows, the limit; cut it into several files")
    values = np.concatenate(blocks)

    header = header and header + [""] * (width - len(header))
    # A column with neither a heading nor a value comes from a trailing separator.
    used = [i for i, c in enumerate(kept) if (header and header[c]) or _has_value(values[:, i])]
    return Numbers(
        source,
        values[:, used],
        header and [header[kept[i]].strip().lstrip("# ") for i in used],
        next((n for n, i in enumerate(used) if parsers[kept[i]] is _parse_timestamp), None),
    )


def _separator(head: list[str]) -> str:
    data = head[len(head) // 2 :]
    for separator in "\t;|":
        if 2 * sum(separator in line for line in data) > len(data):
            return separator
    if all(re.fullmatch(r'"?-?\d+(,\d+)?"?', line) for line in head[1:]) and not (
        head and "," in head[0]
    ):
        return ";"  # one column, perhaps with decimal commas
    unquoted = [re.sub(r'"[^"]*"', "_", line) for line in data]
    return "," if 2 * sum("," in line for line in unquoted) > len(data) else " "


def _split(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    if separator == " ":
        lines = map(str.strip, lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _layout(rows: list[list[str]]) -> tuple[int, list[str] | None]:
    """The first row of data, and the header. Titles and a row of units may stand above it."""
    filled = [len(row) - row.count("") for row in rows]

    @cache
    def numeric(row: int) -> int:
        return sum(_reads(parse_number, cell) or _reads(parse_time, cell) for cell in rows[row])

    sample = sorted(range(len(rows) // 2, len(rows))[-9:], key=numeric)
    typical = sample[len(sample) // 2] if sample else None
    if typical is None or not numeric(typical):
        raise ValueError("it holds no rows of numbers")
    words = filled[typical] - numeric(typical)
    first = next(
        i
        for i in range(len(rows))
        if numeric(i) >= numeric(typical) or (numeric(i) and filled[i] - numeric(i) <= words)
    )
    counting = [str(column) for column in range(filled[first])]
    if first == 0 and len(rows) > 1 and "." in "".join(rows[1]):  # pandas heads columns 0, 1, 2
        if rows[first] == ["", *counting]:
            return first + 1, rows[first]
        if rows[first] == counting and len(counting) > 1:
            return first + 1, None
    width, longest = max(filled[first:]), max(map(len, rows[first:]))
    wide = [i for i in range(first) if width - (not rows[i][0].strip()) <= filled[i] <= longest + 1]
    names = [i for i in wide if not any(_NOT_A_NAME.fullmatch(cell.strip()) for cell in rows[i])]
    if len(names) > 1 and all(_UNIT.fullmatch(cell.strip()) for cell in rows[names[-1]]):
        names.pop()
    # A row of numbers with a damaged cell is still data, so that it is reported or filled in.
    below = range(names[-1] + 1, first) if names else wide
    return next((i for i in below if numeric(i)), first), rows[names[-1]] if names else None


def _reads(parser: Callable[[str], float], cell: str) -> bool:
    try:
        return not math.isnan(parser(cell))
    except ValueError:
        return False


def _parser(cells: Sequence[str]) -> Callable[[str], float] | None:
    """How to read a column, from its first cells. None for a column of words."""
    given = list(islice((cell for cell in cells if cell.strip().lower() not in BLANKS), 9))
    for parser in (parse_number, _parse_timestamp):
        if 2 * sum(_reads(parser, cell) for cell in given) >= len(given):
            return parser
    return None


def _parse_timestamp(cell: str) -> float:
    return np.nan if cell.strip().lower() in BLANKS else parse_time(cell)


def _convert(rows: list[list[str]], parsers: Sequence[Callable[[str], float] | None]) -> np.ndarray:
    columns = list(zip_longest(*rows, fillvalue=""))
    if any(cell.strip() for column in columns[len(parsers) :] for cell in column):
        longest = max(rows, key=len)
        raise ValueError(f"the row '{','.join(longest):.60}' has more cells than the others")
    columns += [("",) * len(rows)] * (len(parsers) - len(columns))
    converted = []
    for cells, parser in zip(columns, parsers, strict=False):
        if parser:
            try:
                converted.append(np.array(cells, np.float64))
            except ValueError:
                converted.append(np.array([parser(cell) for cell in cells]))
    return np.stack(converted, axis=1)


def _has_value(column: np.ndarray) -> bool:
    return not np.isnan(column).all()

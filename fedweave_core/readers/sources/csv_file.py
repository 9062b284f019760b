"""A CSV file of text cells, as spreadsheets save it."""

import csv
import os
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

from fedweave_core.errors import DataError
from fedweave_core.readers.manifest.sheet import MAX_CELLS, MAX_COLUMNS, Sheet, check_size
from fedweave_core.readers.names import heading_key
from fedweave_core.readers.sources.records import TITLE_LINES, header_fit, sheet_of_records

MAX_BYTES = 2**30
MAX_CELL_CHARACTERS = 1_000_000
SEPARATORS = ",;\t|"


def read_csv(path: Path, expected: Collection[str]) -> Sheet:
    """The rows under the line that has the most of the `expected` headings."""
    if not path.is_file():
        problem = "is not a file" if path.exists() else "does not exist"
        raise DataError(f"{path} {problem}. Name a CSV file.")
    if path.stat().st_size > MAX_BYTES:
        raise DataError(f"{path} is over 1 GiB, the limit. Move long cells into files.")
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS))
    try:
        with path.open(encoding="utf-8-sig") as file:
            title_lines, separator = _find_header(file.read(MAX_CELL_CHARACTERS), expected)
            _refuse_too_many_cells(path, separator)
            file.seek(0)
            records = _records(path, file, title_lines, separator)
            sheet = sheet_of_records(str(path), path.parent, records, separator)
    except UnicodeDecodeError:
        with path.open(encoding="utf-8", errors="replace") as file:
            line = next(n for n, text in enumerate(file, 1) if "\N{REPLACEMENT CHARACTER}" in text)
        raise DataError(
            f"{path}, line {line} is not UTF-8 text. Save the file as 'CSV UTF-8'."
        ) from None
    with path.open("rb") as raw:
        raw.seek(-1, os.SEEK_END)
        return replace(sheet, ends_abruptly=raw.read() not in b"\r\n")


def _find_header(text: str, expected: Collection[str]) -> tuple[int, str]:
    """How many lines stand above the header, and its separator."""
    keys = {heading_key(heading) for heading in expected}
    fits = {
        (number, separator): header_fit(line.split(separator, MAX_COLUMNS), keys)
        for number, line in enumerate(text.split("\n", TITLE_LINES)[:TITLE_LINES])
        for separator in SEPARATORS
    }
    # Between equal lines the first wins; within a line, the separator that gives more cells.
    best = max(fits, key=lambda place: (fits[place][0], -place[0], fits[place][1]))
    return best if fits[best][0] else max(fits, key=lambda place: fits[place][1] > 1)


def _refuse_too_many_cells(path: Path, separator: str) -> None:
    """Counting takes a second, where parsing up to the limit would take a minute."""
    if path.stat().st_size < MAX_CELLS:
        return
    lines = separators = quotes = 0
    with path.open("rb") as file:
        for block in iter(partial(file.read, 2**22), b""):
            pieces = block.split(b'"')
            unquoted, quotes = b"".join(pieces[quotes % 2 :: 2]), quotes + len(pieces) - 1
            lines += unquoted.count(b"\n")
            separators += unquoted.count(separator.encode())
    if lines + separators > MAX_CELLS:
        check_size(path, lines - TITLE_LINES, separators // max(lines, 1) + 1)


def _records(
    path: Path, file: Iterable[str], skip: int, separator: str
) -> Iterator[tuple[int, list[str]]]:
    lines = (line.replace("\0", "") for line in islice(file, skip, None))  # left by a power cut
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = skip + 1
    try:
        for record in reader:
            if any(cells := list(map(str.strip, record))):
                yield line, cells
            line = skip + reader.line_num + 1
    except csv.Error as error:
        raise DataError(
            f"{path}, line {line} cannot be read as CSV ({error}). Put double quotes around "
            'the whole cell, and write a quote inside it as "".'
        ) from None

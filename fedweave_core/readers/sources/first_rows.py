"""A look at the top of a file, to tell what it is before reading it."""

import re
from pathlib import Path

from fedweave_core.readers.sources.csv_file import SEPARATORS
from fedweave_core.readers.sources.files import WORKBOOK_SUFFIXES
from fedweave_core.readers.sources.records import TITLE_LINES
from fedweave_core.readers.sources.workbook import cell_text, open_worksheets

_HEAD_CHARACTERS = 1 << 16


def first_rows(path: Path) -> list[list[str]]:
    """The cells of a file's first lines, roughly."""
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        with open_worksheets(path, None) as worksheets:
            rows = (row for own in worksheets.values() for row in own.to_python(nrows=TITLE_LINES))
            return [list(map(cell_text, row)) for row in rows]
    if not path.is_file() or path.suffix.lower() == ".npy":
        return []
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = file.read(_HEAD_CHARACTERS).splitlines()[: 4 * TITLE_LINES]
    return [re.split(f"[{SEPARATORS}]", line) for line in lines]

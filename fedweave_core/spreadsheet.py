"""CSV that a spreadsheet opens without running anything in it."""

import csv
import math
import re
from collections.abc import Iterable, Sequence
from typing import TextIO

_FORMULA = re.compile(r"(?![+-]?[\d.,]+([eE][+-]?\d+)?\Z)(\s*[=+\-@]|[\t\r])")


def write_csv(rows: Iterable[Sequence[object]], file: TextIO) -> None:
    """Text that would start a formula gets a leading apostrophe. Numbers stay as they are."""
    csv.writer(file, lineterminator="\n").writerows([_cell(value) for value in row] for row in rows)


def _cell(value: object) -> object:
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.6g}"
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value

"""The text by which a split knows each row. Numbers count by value, not by their spelling."""

import re
from collections.abc import Collection
from dataclasses import replace
from hashlib import blake2b
from typing import Any

import numpy as np

from fedweave_core.readers.manifest.contents import DISTINCTIVE_CHARACTERS
from fedweave_core.readers.manifest.number_columns import Numbers
from fedweave_core.readers.manifest.sheet import Sheet, as_text, is_array
from fedweave_core.readers.manifest.wide import is_id_or_clock
from fedweave_core.readers.names import heading_key

DIGEST = "\0"  # begins a cell that stands for numbers

_ROWS_A_NAME = 4
_FILE_OR_ARRAY = re.compile(rf"^{DIGEST}|\.[a-z]\w+\"?$|[a-z][/\\]", re.IGNORECASE)


def naming_text(sheet: Sheet, numbers: Numbers | None) -> Sheet:
    """With a wide table's `numbers`, all its columns of measurements become a single one."""
    measured, kept = [], []
    for place in sorted(range(len(sheet.headings)), key=lambda p: heading_key(sheet.headings[p])):
        heading = sheet.headings[place]
        is_other = sheet.is_bookkeeping(heading) or is_id_or_clock(heading)
        column = numbers(place) if numbers and not is_other else None
        if column and not column.is_counter:
            measured.append(column.values)
        else:
            kept.append(place)
    text = {place: _text(sheet.columns[place]) for place in sorted(kept)}
    digests = list(map(_digest, np.stack(measured, 1, dtype=np.float32))) if measured else []
    if _ROWS_A_NAME * len(set(digests)) >= len(sheet):
        # The numbers tell the rows apart, so neither a date's spelling nor a remark moves them.
        text = {
            place: cells
            for place, cells in text.items()
            if sheet.is_bookkeeping(sheet.headings[place]) or any(map(_may_bind, set(cells)))
        }
    headings = [sheet.headings[place] for place in text] + ["numbers"] * bool(digests)
    columns = list(text.values()) + [digests] * bool(digests)
    return replace(sheet, headings=headings, columns=columns)


def _may_bind(cell: str) -> bool:
    """Rows that share a file, an array or a long text stay on one side."""
    return len(cell) >= DISTINCTIVE_CHARACTERS or bool(_FILE_OR_ARRAY.search(cell))


def _text(column: Collection[Any]) -> list[str]:
    pairs = zip(column, as_text(column), strict=True)
    return [_digest(cell) if cell is not text and is_array(cell) else text for cell, text in pairs]


def _digest(values: Any) -> str:
    return DIGEST + blake2b(np.asarray(values, np.float32).tobytes(), digest_size=10).hexdigest()

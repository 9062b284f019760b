"""The columns of a wide table, as numbers."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import islice

import numpy as np

from fedweave_core.errors import DataError
from fedweave_core.modality import DecimalMark, Modality
from fedweave_core.readers.manifest.decimals import column_mark
from fedweave_core.readers.manifest.sheet import Sheet, as_text
from fedweave_core.readers.signals.numbers import LARGEST
from fedweave_core.readers.spelling import decimal_mark, parse_number

_TRUTHS = {"true": "1", "false": "0", "yes": "1", "no": "0"}
_ACCOUNTANTS_MINUS = re.compile(r"\((\d[\d., ]*)\)|(\d[\d., ]*)-")
_SAMPLED_CELLS = 200


@dataclass(frozen=True)
class NumberColumn:
    """An empty cell is NaN, as is one that holds no number."""

    values: np.ndarray  # float64
    faults: dict[int, str] = field(default_factory=dict)  # by row, what stood there instead
    doubt: DataError | None = None  # for whoever uses it, if it can be read in two ways

    @property
    def is_counter(self) -> bool:
        """Whole numbers that never repeat, and are in order or fill their range."""
        values = self.values
        if len(values) < 20 or (values != np.rint(values)).any():
            return False
        steps = np.diff(values)
        is_ordered = bool((steps > 0).all() or (steps < 0).all())
        is_dense = np.ptp(values) < 2 * len(values)
        return is_ordered or (is_dense and len(np.unique(values)) == len(values))


Numbers = Callable[[int], NumberColumn | None]


def number_columns(sheet: Sheet, modalities: Iterable[Modality] = ()) -> Numbers:
    """Parses a column by its number, once. None for one that mostly holds something else."""
    setting = next((own.decimal for own in modalities if own.columns and own.decimal), None)
    elsewhere = cache(lambda: setting or _proven_mark(sheet))

    @cache
    def parse(number: int) -> NumberColumn | None:
        column = sheet.columns[number]
        if isinstance(column, np.ndarray):
            return _finite(column.astype(np.float64), {}) if column.ndim == 1 else None
        if not _is_numeric(cells := as_text(column)):
            return None
        name = f"{sheet.name}: the column '{sheet.headings[number]}'"
        try:
            return _parse(cells, column_mark(cells, sheet.separator, elsewhere(), name))
        except DataError as doubt:
            return NumberColumn(np.full(len(cells), np.nan), doubt=doubt)

    return parse


def _proven_mark(sheet: Sheet) -> DecimalMark | None:
    """One program wrote the whole table, unless its columns disagree."""
    texts = (column for column in sheet.columns if not isinstance(column, np.ndarray))
    heads = (as_text(list(islice(column, _SAMPLED_CELLS))) for column in texts)
    marks = {decimal_mark(c for c in head if _number(c) is not None) for head in heads} - {None}
    return marks.pop() if len(marks) == 1 else None


def _is_numeric(cells: list[str]) -> bool:
    some = [_number(cell) for cell in cells[:: len(cells) // _SAMPLED_CELLS + 1] if cell]
    return 2 * some.count(None) <= len(some)


def _parse(cells: list[str], mark: DecimalMark | None) -> NumberColumn | None:
    plain = cells if all(cells) else [cell or "nan" for cell in cells]
    if mark != "," or "." not in (text := "\0".join(plain)):
        plain = text.replace(",", ".").split("\0") if mark == "," else plain
        with suppress(ValueError):
            return _finite(np.fromiter(map(float, plain), np.float64, len(cells)), {})
    numbers = [_number(cell, mark) for cell in cells]
    values = np.array(numbers, np.float64)
    faults = {row: cells[row] for row, number in enumerate(numbers) if number is None}
    return None if 10 * len(faults) > np.isfinite(values).sum() + 9 else _finite(values, faults)


def _number(cell: str, mark: DecimalMark | None = None) -> float | None:
    if negative := _ACCOUNTANTS_MINUS.fullmatch(cell):
        cell = f"-{negative[1] or negative[2]}"
    try:
        return parse_number(_TRUTHS.get(cell.lower(), cell), mark)
    except ValueError:
        return None


def _finite(values: np.ndarray, faults: dict[int, str]) -> NumberColumn:
    for row in np.flatnonzero(abs(values) > LARGEST).tolist():
        faults[row], values[row] = f"{values[row]:g}", np.nan
    return NumberColumn(values, faults)

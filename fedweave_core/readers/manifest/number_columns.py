"""The columns of a wide table, as numbers."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

import numpy as np

from fedweave_core.readers.manifest.sheet import Sheet, as_text
from fedweave_core.readers.signals.numbers import LARGEST
from fedweave_core.readers.spelling import parse_number

_TRUTHS = {"true": "1", "false": "0", "yes": "1", "no": "0"}
_SAMPLED_CELLS = 200


@dataclass(frozen=True)
class NumberColumn:
    """An empty cell is NaN, as is one that holds no number."""

    values: np.ndarray  # float64
    faults: dict[int, str]  # by row, what stood there in place of a number

    @property
    def is_counter(self) -> bool:
        """Whole numbers that never repeat, and are in order or fill their range."""
        values = self.values
        if len(values) < 20 or np.isnan(values).any() or (values % 1).any():
            return False
        steps = np.diff(values)
        is_ordered = bool((steps > 0).all() or (steps < 0).all())
        is_dense = np.ptp(values) < 2 * len(values)
        return is_ordered or (is_dense and len(np.unique(values)) == len(values))


Numbers = Callable[[int], NumberColumn | None]


def number_columns(sheet: Sheet) -> Numbers:
    """Parses a column by its number, once. None for one that mostly holds something else."""
    return cache(lambda number: _parse(sheet, number))


def _parse(sheet: Sheet, number: int) -> NumberColumn | None:
    column = sheet.columns[number]
    if isinstance(column, np.ndarray):
        return _finite(column.astype(np.float64), {}) if column.ndim == 1 else None
    cells = [cell or "nan" for cell in as_text(column)]
    with suppress(ValueError):
        return _finite(np.array(cells, np.float64), {})
    faults = {}
    values = np.full(len(cells), np.nan)
    for row, cell in enumerate(cells):
        try:
            values[row] = parse_number(_TRUTHS.get(cell.lower(), cell))
        except ValueError:
            faults[row] = cell
    return None if 10 * len(faults) > np.isfinite(values).sum() + 9 else _finite(values, faults)


def _finite(values: np.ndarray, faults: dict[int, str]) -> NumberColumn:
    for row in np.flatnonzero(abs(values) > LARGEST).tolist():
        faults[row], values[row] = f"{values[row]:g}", np.nan
    return NumberColumn(values, faults)

"""A signal's channels, with the unit and range of each."""

from collections.abc import Sequence

import numpy as np
from rich.table import Table

from fedweave.inspection.tables import text_table
from fedweave_core.modality import Modality
from fedweave_core.readers.signals.headings import numbered
from fedweave_core.readers.signals.recording import units_of
from fedweave_core.samples import Cell

_LISTED = 32
_SAMPLES_AT_ONCE = 1000


def channel_table(name: str, modality: Modality, cells: Sequence[Cell]) -> Table | None:
    """None if no sample has the signal."""
    arrays = [
        cell.reshape(len(cell), -1) for cell in cells if isinstance(cell, np.ndarray) and cell.size
    ]
    if not arrays:
        return None
    width = arrays[0].shape[1]
    arrays = [steps[:, :_LISTED] for steps in arrays if steps.shape[1] == width]
    least, greatest, total = np.inf, -np.inf, 0.0
    for first in range(0, len(arrays), _SAMPLES_AT_ONCE):
        steps = np.concatenate(arrays[first : first + _SAMPLES_AT_ONCE])
        least, greatest = np.minimum(least, steps.min(0)), np.maximum(greatest, steps.max(0))
        total += steps.sum(0, np.float64)
    figures = np.column_stack([least, total / np.float64(sum(map(len, arrays))), greatest])
    names, units = modality.channels or numbered(width), units_of(modality) or [""] * width
    rows = [
        (channel, unit, *(f"{figure:.5g}" for figure in own))
        for channel, unit, own in zip(names, units, figures, strict=False)
    ]
    more = [(f"and {width - _LISTED} more",)] if width > _LISTED else []
    return text_table((f"channel of {name}", "unit", "least", "mean", "greatest"), [*rows, *more])

"""Recordings that are too short or too coarse for a model, going by what they themselves show."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from fedweave_core.protocol.model_spec import Sensor
from fedweave_core.samples import Cell, MediaFile, SampleTable

# Of what training had. `docs/results.md` shows where the answers turn wrong.
LEAST_LENGTH = 0.4
LEAST_RATE = 0.3


def unfit_cells(table: SampleTable, sensors: Mapping[str, Sensor]) -> dict[int, dict[str, str]]:
    """What is wrong, by sample and then by sensor."""
    faults: dict[int, dict[str, str]] = defaultdict(dict)
    for name, sensor in sensors.items():
        rates = table.recorded_rates.get(name)
        for row, cell in enumerate(table.cells[name]):
            if fault := _too_short(cell, sensor) or (rates and _too_slow(rates[row], cell, sensor)):
                faults[row][name] = f"{name} {fault}"
    return dict(faults)


def _too_short(cell: Cell, sensor: Sensor) -> str:
    window = sensor.modality.window
    if isinstance(cell, np.ndarray) and (trained := sensor.recordings):
        if len(cell) < LEAST_LENGTH * trained.fewest_steps:
            return f"is too short: {len(cell)} steps, where {trained.usual_steps} are usual"
    elif isinstance(cell, MediaFile) and window and cell.end is not None:
        seconds, usual = cell.end - (cell.start or 0), float(str(window).removesuffix("s"))
        if seconds < LEAST_LENGTH * usual:
            return f"is too short: {seconds:.3g} s, where {usual:g} s are usual"
    return ""


def _too_slow(rate: float | None, cell: Cell, sensor: Sensor) -> str:
    lowest = sensor.recordings and sensor.recordings.lowest_rate
    if rate and lowest and cell is not None and rate < LEAST_RATE * lowest:
        return f"was recorded at {rate:.3g} Hz, and the model takes {sensor.modality.rate:g} Hz"
    return ""

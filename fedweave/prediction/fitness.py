"""Recordings that are too short, coarse or flat for a model, as they themselves show."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from fedweave_core.protocol.model_spec import Sensor
from fedweave_core.samples import Cell, MediaFile, SampleTable, is_flat

# Of what training had. `docs/results.md` shows where the answers turn wrong.
LEAST_LENGTH = 0.4
LEAST_RATE = 0.3


def unfit_cells(table: SampleTable, sensors: Mapping[str, Sensor]) -> dict[int, dict[str, str]]:
    """What is wrong, by sample and then by sensor."""
    faults: dict[int, dict[str, str]] = defaultdict(dict)
    for name, sensor in sensors.items():
        rates = table.recorded_rates.get(name, [None] * len(table))
        for row, (cell, rate) in enumerate(zip(table.cells[name], rates, strict=True)):
            fault = _too_short(cell, sensor) or _dead(cell, sensor) or _too_slow(rate, cell, sensor)
            if fault:
                faults[row][name] = f"{name} {fault}"
    return dict(faults)


def _too_short(cell: Cell, sensor: Sensor) -> str:
    """Against the training samples or, where the model does not know those, its window."""
    window, rate, trained = sensor.modality.window, sensor.modality.rate, sensor.recordings
    seconds = float(str(window or 0).removesuffix("s"))
    if isinstance(cell, np.ndarray) and sensor.modality.kind == "signal":
        steps = window if isinstance(window, int) else round(seconds * (rate or 0))
        fewest, usual = (trained.fewest_steps, trained.usual_steps) if trained else (steps, steps)
        if len(cell) < LEAST_LENGTH * fewest:
            return f"is too short: {len(cell)} steps, where {usual} are usual"
    elif isinstance(cell, MediaFile) and cell.end is not None:
        own = cell.end - (cell.start or 0)
        if own < LEAST_LENGTH * seconds:
            return f"is too short: {own:.3g} s, where {seconds:g} s are usual"
    return ""


def _dead(cell: Cell, sensor: Sensor) -> str:
    varies = sensor.recordings and not sensor.recordings.can_be_flat
    return "is constant" if varies and isinstance(cell, np.ndarray) and is_flat(cell) else ""


def _too_slow(rate: float | None, cell: Cell, sensor: Sensor) -> str:
    lowest = sensor.recordings and sensor.recordings.lowest_rate
    if rate and lowest and cell is not None and rate < LEAST_RATE * lowest:
        return f"was recorded at {rate:.3g} Hz, and the model takes {sensor.modality.rate:g} Hz"
    return ""

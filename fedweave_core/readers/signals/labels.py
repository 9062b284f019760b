"""The stretches of a continuous log, by its own column of labels."""

from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fedweave_core.errors import DataError, suggest
from fedweave_core.modality import Modality
from fedweave_core.readers.signals.cells import Column, is_blank
from fedweave_core.readers.signals.choice import place_of
from fedweave_core.readers.signals.layout import Dialect
from fedweave_core.readers.signals.numbers import read_numbers
from fedweave_core.readers.signals.reader import recording_of


class Stretch(NamedTuple):
    """A run of one value, in the terms of a manifest's row."""

    start: float
    end: float
    label: str


class Stretches(NamedTuple):
    """What a log says of itself."""

    runs: list[Stretch]
    step: float  # of the signal, in the unit of `start` and `end`
    headings: list[str]


def label_stretches(path: Path, modality: Modality, column: str | int) -> Stretches:
    """The runs of one label in order of time, but for blank ones.

    `column` is a heading, or a number from 1. Pass it to `SignalReader.read` as `label_column`.
    """
    name = str(column)

    def find(columns: tuple[Column, ...]) -> int:
        if modality.header and name in modality.header and len(modality.header) == len(columns):
            return modality.header.index(name)
        if (place := place_of(name, columns)) is None:
            headings = [own.heading for own in columns if own.heading]
            hint = suggest(name, headings) or f"Give its number, from 1 to {len(columns)}."
            raise DataError(f"{path} has no column '{name}' of labels. {hint}")
        return place

    numbers = read_numbers(path, Dialect.of(modality), find)
    cells = numbers.rows.texts
    cells = numbers.values[:, find(numbers.columns)].astype(str) if cells is None else cells
    recording = recording_of(numbers, modality.model_copy(update={"channels": None}), name)
    rate = modality.rate or recording.rate()
    timing = recording.timing(rate)
    order = np.argsort(timing.times, kind="stable")
    times, cells = timing.times[order] + (timing.origin or 0), recording.kept(cells)[order]
    bounds = [0, *(np.flatnonzero(cells[1:] != cells[:-1]) + 1).tolist(), len(cells)]
    ends = np.minimum(times + timing.row_step, np.append(times[1:], np.inf))
    runs = [
        Stretch(
            float(times[first]), float(ends[last - 1]), str(cells[first]).strip().removesuffix(".0")
        )
        for first, last in pairwise(bounds)
        if not is_blank(cells[first]) and ends[last - 1] > times[first]
    ]
    step = 1 / modality.rate if modality.rate and timing.is_clocked else timing.row_step
    return Stretches(runs, step, [own.heading for own in recording.choice.columns])

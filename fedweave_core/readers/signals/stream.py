"""A logger's lines as they arrive, read as a whole file would be."""

from typing import NamedTuple

import numpy as np

from fedweave_core.errors import DataError
from fedweave_core.modality import Modality
from fedweave_core.readers.signals.clock import unwrapped
from fedweave_core.readers.signals.layout import Dialect, find_layout
from fedweave_core.readers.signals.numbers import Numbers, without_nuls
from fedweave_core.readers.signals.reader import recording_of
from fedweave_core.readers.signals.recording import channel_values, stamps
from fedweave_core.readers.signals.rows import describe_flaws, parse_rows


class Batch(NamedTuple):
    """The rows of some lines. A blank or bad cell is NaN."""

    times: np.ndarray | None  # in seconds as they were stamped, or None without a clock
    values: np.ndarray  # rows by the modality's channels, in its units
    losses: list[str]  # each names the source and the lines


class LineReader:
    """Decides the layout from `first_lines`, which must then be `read` like any others.

    Raises DataError if they hold no table with the modality's channels, or not yet.
    """

    def __init__(self, source: str, first_lines: str | bytes, modality: Modality) -> None:
        self._source, self._modality = source, modality
        lines = _text(first_lines).split("\n")
        try:
            self._layout = layout = find_layout(lines, Dialect.of(modality))
        except ValueError as error:
            raise DataError(f"{source}: {error}") from None
        rows = parse_rows("\n".join(lines[layout.lines_above :]), layout, layout.lines_above + 1)
        if not len(rows.lines):
            raise DataError(f"{source}: it holds no rows of numbers")
        numbers = Numbers(source, layout, rows)
        numbers.require_one_reading()
        recording = recording_of(numbers, modality)
        self._choice = recording.choice
        channel_values(source, rows.values, self._choice, modality)  # refuses another quantity
        self._unit = self._choice.tick or recording.unit(modality.rate)
        self._step = recording.ticks.step if recording.ticks else 1.0
        self._epoch = recording.ticks.epoch(self._unit or 1) if recording.ticks else 0.0
        self._lines_read = self._rows_read = 0
        self._last_stamp, self._turns = np.zeros(0), 0.0
        self.columns = self._choice.channels
        self.rows_seen = len(rows.values)  # in the first lines: ten make the decision safe

    def read(self, lines: str | bytes) -> Batch:
        """The next whole lines."""
        text, above = _text(lines), max(0, self._layout.lines_above - self._lines_read)
        first = self._lines_read + above + 1
        self._lines_read += text.count("\n") + (text[-1:] not in "\n")
        rest = text.split("\n", above)[above:]
        rows = parse_rows(rest[0] if rest else "", self._layout, first)
        choice, values = self._choice, rows.values
        losses = describe_flaws(self._source, rows.flaws, choice.time + choice.channels)
        times = None
        if stated := self._layout.stated_clock:
            times = stated[0] + (self._rows_read + np.arange(len(values))) / stated[1]
        elif choice.time and self._unit:
            ticks = stamps(values, choice)
            values, ticks = values[np.isfinite(ticks)], ticks[np.isfinite(ticks)]
            times = self._unwrapped(ticks) * self._unit + self._epoch
        self._rows_read += len(values)
        return Batch(times, channel_values(self._source, values, choice, self._modality), losses)

    def _unwrapped(self, ticks: np.ndarray) -> np.ndarray:
        if not len(ticks):
            return ticks
        joined = np.concatenate([self._last_stamp, ticks])
        counted = unwrapped(joined, self._step)[-len(ticks) :] + self._turns
        self._last_stamp, self._turns = ticks[-1:], round(counted[-1] - ticks[-1])
        return counted


def has_header(first_lines: str | bytes, modality: Modality) -> bool:
    """True too while the lines hold no table yet."""
    try:
        return find_layout(_text(first_lines).split("\n"), Dialect.of(modality)).has_header
    except ValueError:
        return True


def _text(lines: str | bytes) -> str:
    text = lines.decode("utf-8-sig", "replace") if isinstance(lines, bytes) else lines
    return without_nuls(text.replace("\r\n", "\n").replace("\r", "\n"))

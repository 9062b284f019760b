"""Put several sensors on one timeline, and cut each window as soon as they all have it."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from fedweave.prediction.live.buffers import Buffer, PieceBuffer, RowBuffer
from fedweave_core.errors import SettingsError
from fedweave_core.modality import TIMED_KINDS, Modality
from fedweave_core.progress import log
from fedweave_core.readers.manifest.windows import Cutter, Span
from fedweave_core.readers.spelling import epoch_unit
from fedweave_core.samples import Cell

if TYPE_CHECKING:
    from models.extractors.live import Piece

SAME_CLOCK_SECONDS = 600.0  # clocks that differ by more are not the same one
MOST_DRIFT_SECONDS = 2.0

_SILENT = "'%s' is silent, and counts as missing until it is back."
_BAD_CLOCK = (
    "The times of '%s' stand still or jump about, so it counts as missing. Check its clock."
)


@dataclass
class _Sensor:
    buffer: Buffer
    heard: float  # on the wall clock, as is the next
    began: float = math.nan
    is_silent: bool = False
    has_ended: bool = False
    has_dates: bool = False

    def keeps_pace(self, now: float) -> bool:
        """Whether its data comes as it is measured, and is no recording played at full speed."""
        return self.buffer.seconds <= 2 * (now - self.began) + 5


class LiveWindows:
    """A sensor that is expected or has sent something is waited for, for `patience` seconds."""

    def __init__(
        self, modalities: dict[str, Modality], patience: float, clock: Callable[[], float]
    ) -> None:
        self._timed = {n: m for n, m in modalities.items() if m.kind in TIMED_KINDS}
        self._cutter, self._patience, self._clock = Cutter(modalities), patience, clock
        (self.window, self.stride), self.in_seconds = self._cutter.lengths, self._cutter.in_seconds
        self._sensors: dict[str, _Sensor] = {}
        self._clock_offset: float | None = None  # of the first sensor that has a clock
        self.origin: float | None = None  # where the first window starts
        self.number = 0  # of the next window

    @property
    def next_span(self) -> Span:
        start = (self._origin() if self.origin is None else self.origin) + self.number * self.stride
        return start, start + self.window

    @property
    def heard(self) -> set[str]:
        """The sensors that have sent anything."""
        return {name for name, own in self._sensors.items() if own.buffer.offset is not None}

    def expect(self, names: Iterable[str]) -> None:
        for name in names:
            self._sensor(name)

    def end(self, names: Iterable[str] | None = None) -> None:
        """These sensors, or all, will send no more."""
        for name in self._sensors if names is None else names:
            self._sensor(name).has_ended = True

    def lacks(self, name: str) -> bool:
        """Whether the next window still needs data from this sensor."""
        return not self._sensor(name).buffer.holds(self.next_span[1], is_final=False)

    def date_of(self, time: float) -> float | None:
        """The Unix time, if a sensor's clock tells it."""
        dated = (own.buffer for own in self._sensors.values() if own.has_dates)
        return next((time - (own.offset or 0) - own.restarts for own in dated), None)

    def add_rows(self, name: str, times: np.ndarray | None, values: np.ndarray) -> None:
        buffer, times = self._sensor(name).buffer, times if self._timed[name].rate else None
        assert isinstance(buffer, RowBuffer)
        stamps, values = buffer.stamped(times, values)
        if len(stamps):
            date = stamps[-1] - buffer.restarts
            self._sensors[name].has_dates = times is not None and epoch_unit(date) == 1
            offset = self._offset(name, stamps[0], stamps[-1] + buffer.step, times is not None)
            buffer.add(stamps + offset, values)

    def add_pieces(self, name: str, pieces: Sequence["Piece"]) -> None:
        buffer = self._sensor(name).buffer
        assert isinstance(buffer, PieceBuffer)
        buffer.add(pieces, self._offset(name, pieces[0].start, pieces[-1].end, has_clock=False))

    def due(
        self, horizon: Callable[[], float]
    ) -> Iterator[tuple[Span, dict[str, Cell], dict[str, float | None]]]:
        """Each window that is complete: its cells, and the rates that they were recorded at.

        Those that end before the `horizon` are passed over.
        """
        while self._is_due((span := self.next_span)[1]):
            self.origin = self._origin() if self.origin is None else self.origin
            is_stale = span[1] < horizon()
            self.number += 1
            if is_stale:
                continue
            cells = {name: own.buffer.cut(span) for name, own in self._sensors.items()}
            if any(cell is not None for cell in cells.values()):
                yield span, cells, {n: own.buffer.recorded_rate for n, own in self._sensors.items()}
            else:
                self._cross_gap()
        for own in self._sensors.values() if self.origin is not None else ():
            own.buffer.forget(span[0])

    def notice_silence(self) -> None:
        """Call it when all that has arrived has been added."""
        for name, own in self._sensors.items():
            is_overdue = self._clock() - own.heard > self._wait(name)
            if is_overdue and not (own.is_silent or own.has_ended) and self.lacks(name):
                own.is_silent = True
                log.warning(_BAD_CLOCK if own.buffer.rows_in_vain > 1 else _SILENT, name)

    def _is_due(self, end: float) -> bool:
        held = False
        for own in self._sensors.values():
            is_final = own.is_silent or own.has_ended
            if own.buffer.holds(end, is_final=is_final):
                held = True
            elif not is_final:
                return False
        return held

    def _wait(self, name: str) -> float:
        return max(self._patience, 3 / (self._timed[name].rate or math.inf))

    def _cross_gap(self) -> None:
        """A clock may jump by years, when it is set."""
        start = self.next_span[0]
        resumes = [
            own.buffer.next_after(start)
            for own in self._sensors.values()
            if own.buffer.end > start or not (own.is_silent or own.has_ended)
        ]
        self.number += max(0, math.floor((min(resumes, default=start) - start) / self.stride) - 1)

    def _origin(self) -> float:
        return min((own.buffer.begin for own in self._sensors.values()), default=math.inf)

    def _offset(self, name: str, first: float, last: float, has_clock: bool) -> float:
        """Places the sensor on the timeline, from data that it has just sent."""
        own, now = self._sensors[name], self._clock()
        others = [other for other in self._sensors.values() if other.buffer.offset is not None]
        if own.buffer.offset is None:
            own.began = now
            own.buffer.offset = self._first_offset(name, first, last, has_clock, others)
        elif own.buffer.rows_in_vain:
            return own.buffer.offset
        elif self.in_seconds and last - first < MOST_DRIFT_SECONDS:
            # Without a common clock, a sensor that pauses or runs slow would lag for good.
            live = [o for o in others if o is not own and not o.is_silent and o.keeps_pace(now)]
            present = max(
                (other.buffer.end + now - other.heard for other in live), default=-math.inf
            )
            lag, step = present - (last + own.buffer.offset), own.buffer.step
            most = SAME_CLOCK_SECONDS if own.has_dates else MOST_DRIFT_SECONDS
            if lag > max(most, self._wait(name) * 2 / 3) and own.keeps_pace(now):
                own.buffer.offset += round(lag / step) * step
        if own.is_silent:
            log.info("'%s' is back.", name)
        own.heard, own.is_silent = now, False
        return own.buffer.offset

    def _first_offset(
        self, name: str, first: float, last: float, has_clock: bool, others: Sequence[_Sensor]
    ) -> float:
        """By the common clock. Without it, sensors start together, and a late one starts now."""
        present = self._origin() if self.origin is None else max(o.buffer.end for o in others)
        offset = -first if not others else present - (first if self.origin is None else last)
        if has_clock and self._clock_offset is None:
            self._clock_offset = offset
        elif has_clock and self._clock_offset is not None:
            if abs(self._clock_offset - offset) < SAME_CLOCK_SECONDS:
                return self._clock_offset
            log.warning("'%s' has another clock, and is aligned by when its data arrives.", name)
        return offset

    def _sensor(self, name: str) -> _Sensor:
        if name not in self._sensors:
            buffer: Buffer = PieceBuffer()
            if self._timed[name].kind == "signal":
                if not (scale := self._cutter.scale(name)):
                    raise SettingsError(f"'{name}' has no `rate`, so give the window in steps.")
                buffer = RowBuffer(scale)
            self._sensors[name] = _Sensor(buffer, heard=self._clock())
        return self._sensors[name]

"""One sensor's recent data, on the timeline of its stream."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from fedweave_core.readers.manifest.windows import Span, steps_in
from fedweave_core.readers.signals.clock import evened, usual_step
from fedweave_core.readers.signals.resampling import is_on_grid, longest_gap, reach, resample
from fedweave_core.samples import Cell

if TYPE_CHECKING:
    from models.extractors.live import Piece

_EXACT = 1e-6
_ROWS_FOR_A_STEP = 512
_COARSEST_CLOCK = 60.0  # seconds


class Buffer:
    """`offset` leads from the sensor's own clock to the timeline, once it has been placed."""

    recorded_rate: float | None = None
    step = _EXACT  # what it may be moved by, without a change of its values
    restarts = 0.0  # what a clock's new beginnings have added to it
    rows_in_vain = 0  # since its clock last moved on
    seconds = 0.0  # of all the data that has come, without the gaps

    def __init__(self) -> None:
        self.offset: float | None = None
        self.begin, self.end = math.inf, -math.inf

    def holds(self, end: float, *, is_final: bool) -> bool:
        """Whether all that a window up to `end` needs has arrived."""
        return self.end >= end - _EXACT

    def cut(self, span: Span) -> Cell:
        """None if the window has a gap."""
        raise NotImplementedError

    def forget(self, before: float) -> None:
        raise NotImplementedError

    def next_after(self, time: float) -> float:
        """When there is data again, or else the end."""
        raise NotImplementedError


class RowBuffer(Buffer):
    """A signal's rows. `scale` is its steps in a unit of the timeline."""

    def __init__(self, scale: float) -> None:
        super().__init__()
        self._scale, self.step, self._row_step = scale, 1 / scale, 1 / scale
        self._times, self._values = np.zeros(0), np.zeros((0, 0))
        self._rows = 0  # that have been added
        self._is_on_grid = True
        self._doubted: tuple[np.ndarray, np.ndarray] | None = None
        self._last_stamp: np.ndarray = np.zeros(0)

    def stamped(
        self, times: np.ndarray | None, values: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The rows with times that go on, whatever the sensor's clock does.

        A row whose time is far from both its neighbours' is a damaged one. So a far one waits for
        the next. A clock that begins again goes on after a gap. One that stands still loses
        its rows.
        """
        if times is None:
            first = self._last_stamp[0] + self.step if len(self._last_stamp) else 0.0
            times = first + np.arange(len(values)) * self.step
            self._last_stamp = times[-1:] if len(times) else self._last_stamp
            return times, values
        self.rows_in_vain += len(times)
        if self._doubted:
            times, values = map(np.concatenate, zip(self._doubted, (times, values), strict=True))
        gap = longest_gap(self.step, self._row_step)
        is_far = np.abs(np.diff(np.concatenate([self._last_stamp, times]))) > 10 * gap
        if not len(self._last_stamp):
            is_far = np.append(True, is_far)
        self._doubted = (times[-1:], values[-1:]) if is_far[-1:].any() else None
        kept = ~(is_far & np.append(is_far[1:], True))[: len(times)]
        times, values = times[kept], values[kept]
        if not len(times):
            return times, values
        steps = np.diff(times, prepend=self._last_stamp if len(self._last_stamp) else times[0])
        if steps.any() or not len(self._last_stamp):
            self.rows_in_vain = 0
        elif self.rows_in_vain * self.step > _COARSEST_CLOCK:
            return times[:0], values[:0]
        restarts = self.restarts + np.where(steps < -gap, 2 * gap + self.step - steps, 0).cumsum()
        self._last_stamp, self.restarts = times[-1:], restarts[-1]
        return times + restarts, values

    def add(self, times: np.ndarray, values: np.ndarray) -> None:
        """Rows on the timeline."""
        if not self._rows:
            self.begin, self._values = float(times[0]), values[:0]
        self._is_on_grid = self._is_on_grid and is_on_grid(
            times - self.begin, self.step, self._rows
        )
        self._rows += len(times)
        self._times = np.concatenate([self._times, times - self.begin])
        self._values = np.concatenate([self._values, values])
        if not self._is_on_grid:
            order = np.argsort(self._times, kind="stable")
            self._times, self._values = self._times[order], self._values[order]
            if len(np.unique(recent := self._times[-_ROWS_FOR_A_STEP:])) > 2:
                self._row_step = usual_step(evened(recent, 1.0, self._scale))
                self.recorded_rate = 1 / self._row_step
        self.seconds = self._rows * self._row_step
        self.end = self.begin + (round(float(self._times[-1]) * self._scale) + 1) * self.step

    def holds(self, end: float, *, is_final: bool) -> bool:
        if is_final or self._is_on_grid:
            return super().holds(end, is_final=is_final)
        needed = end - self.step + reach(self.step, self._row_step)
        return self.begin + self._times[-1] >= needed - _EXACT

    def cut(self, span: Span) -> Cell:
        if not (steps := steps_in(span, (self.begin, self.end), self._scale, whole_window=True)):
            return None
        steps = range(steps.start, min(steps.stop, round((self.end - self.begin) * self._scale)))
        if self._is_on_grid:
            first = steps.start - (self._rows - len(self._times))
            if not np.isnan((own := self._values[first : first + len(steps)]).sum()):
                return own.astype(np.float32)
        near = self._near(steps.start * self.step, steps.stop * self.step)
        own = resample(
            evened(self._times[near], 1.0, self._scale),
            self._values[near],
            steps,
            self.step,
            row_step=self._row_step,
            snap=self._is_on_grid,
        )
        return None if np.isnan(own).any() else own

    def forget(self, before: float) -> None:
        first = self._near(before - self.begin, math.inf).start
        self._times, self._values = self._times[first:], self._values[first:]

    def next_after(self, time: float) -> float:
        place = np.searchsorted(self._times, time - self.begin)
        return self.begin + self._times[place] if place < len(self._times) else self.end

    def _near(self, start: float, end: float) -> slice:
        """The rows that the steps between these times can depend on."""
        margin = longest_gap(self.step, self._row_step) + reach(self.step, self._row_step)
        first, last = self._times.searchsorted((start - margin, end + margin)).tolist()
        return slice(max(first - 1, 0), last + 1)


class PieceBuffer(Buffer):
    """Blocks of sound, or frames."""

    def __init__(self) -> None:
        super().__init__()
        self._pieces: deque[Piece] = deque()

    def add(self, pieces: Sequence["Piece"], offset: float) -> None:
        self._pieces.extend(replace(p, start=p.start + offset, end=p.end + offset) for p in pieces)
        self.seconds += sum(piece.end - piece.start for piece in pieces)
        self.begin, self.end = min(self.begin, self._pieces[0].start), self._pieces[-1].end

    def cut(self, span: Span) -> Cell:
        from models.extractors.live import cell_between

        is_held = steps_in(span, (self.begin, self.end), 1, whole_window=True) is not None
        return cell_between(self._pieces, *span) if is_held else None

    def forget(self, before: float) -> None:
        while len(self._pieces) > 1 and self._pieces[1].start <= before:
            self._pieces.popleft()

    def next_after(self, time: float) -> float:
        return next((piece.start for piece in self._pieces if piece.end > time), self.end)

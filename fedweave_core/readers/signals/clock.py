"""From a time column as it was stamped to the times at which the rows were measured."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from fedweave_core.readers.signals.resampling import MAX_GAP_SECONDS
from fedweave_core.readers.spelling import epoch_unit

DAY = 86_400.0
_TICKS = (1.0, 1e-3, 1e-6, 1e-9)
_PERIODS = (3600.0, DAY, 2.0**8, 2.0**16, 2.0**24, 2.0**32)  # at which clocks start again
_SHORTEST_TICKS = 0.9  # a clock with a shorter step counts seconds
_FAR_OFF = 200  # times the rate: then a unit is the wrong one


class JumpError(ValueError):
    """The clock goes back after the row `args[0]`."""


@dataclass(frozen=True)
class Ticks:
    """A clock in its own unit, with a tick for each of the rows that are `kept`."""

    values: np.ndarray
    step: float
    kept: np.ndarray | None = None  # None for all

    def epoch(self, unit: float) -> float:
        """The Unix time of tick 0. A spreadsheet's dates count days since 1900."""
        return -25_569 * DAY if unit == DAY and 36_526 < self.values[0] < 60_000 else 0.0

    def unit(self, stated: float | None, setting: float | None, rate: float | None) -> float | None:
        """The seconds in a tick: as the file or the setting says, or by the size of the ticks."""
        start, step = self.values[0], self.step
        if stated:
            return stated

        def fits(unit: float) -> bool:
            return not rate or 1 / _FAR_OFF < step * unit * rate < _FAR_OFF

        if setting and fits(setting):
            return setting
        if self.epoch(DAY) and step < 9e-4:
            return DAY
        if unit := epoch_unit(start) or (1.0 if step < _SHORTEST_TICKS and fits(1.0) else None):
            return unit
        if rate and step == 1:  # a counter
            return 1 / rate
        return min(_TICKS, key=lambda unit: abs(np.log(step * unit * rate))) if rate else None


def read_ticks(stamps: np.ndarray, unit: float | None, rate: float | None) -> Ticks | None:
    """None if the stamps are too few to be a clock. Raises JumpError."""
    known = np.isfinite(stamps)
    if known.sum() < 3:
        return None
    if not known.all():
        rows = np.arange(len(stamps))
        trend = rows * np.median(np.diff(stamps[known]) / np.diff(rows[known]))
        stamps = trend + np.interp(rows, rows[known], (stamps - trend)[known])
    steps, kept = np.diff(stamps), None
    if np.count_nonzero(steps) < 2:
        return None
    if steps.max() <= 0:  # newest first
        backwards = evened(stamps[::-1], unit, rate)
        return Ticks(backwards[::-1], usual_step(backwards))
    step = usual_step(stamps)
    if steps.min() < 0 or steps[0] > 100 * step:
        stamps = unwrapped(stamps, step)
        kept = _without_strays(stamps, step)
        rows = np.flatnonzero(kept)
        stamps = stamps[kept]
        if len(jumps := np.flatnonzero(np.diff(stamps) < -_longest_fall(step, len(stamps)))):
            raise JumpError(rows[jumps[0]])
    even = evened(stamps, unit or epoch_unit(stamps[0]), rate)
    return Ticks(even, step if even is stamps and kept is None else usual_step(even), kept)


def usual_step(ticks: np.ndarray) -> float:
    """The mean step between gaps. The median alone is off when the clock is rounded."""
    steps = np.diff(ticks)
    steps = steps if len(steps) and steps.min() > 0 else np.diff(np.unique(ticks))
    if not len(steps):
        return 1.0
    middle = np.partition(steps, len(steps) // 2)[len(steps) // 2]
    return float(steps[steps < 1.75 * middle].mean())


def nominal_rate(rate: float) -> float:
    """The round rate that a sensor was set to, so that devices whose clocks differ agree."""
    one, two, three = (float(f"{rate:.{digits}g}") for digits in (1, 2, 3))
    candidates = (one, 2.0 ** round(np.log2(rate)), two, three)
    return next(candidate for candidate in candidates if abs(candidate / rate - 1) < 0.01)


def unwrapped(stamps: np.ndarray, step: float) -> np.ndarray:
    """Goes on counting where a time of day passes midnight, or a counter overflows."""
    steps, turns = np.diff(stamps), np.zeros(len(stamps))
    for period in _PERIODS:
        rest = steps + period
        wraps = (rest > 0) & (rest < min(100 * step, period / 20)) & (stamps[:-1] < period)
        turns[1:][wraps] = period
    return stamps + turns.cumsum()


def evened(stamps: np.ndarray, unit: float | None, rate: float | None) -> np.ndarray:
    """Spreads out rows that a coarse clock stamps alike, or that are stamped in bursts.

    Other stamps come back as they are, and so do pauses.
    """
    steps = np.diff(stamps)
    rises = steps[steps > 0]
    if len(rises) < 2 or (len(rises) == len(steps) and rises.max() < 1.9 * rises.min()):
        return stamps
    middle = np.median(rises)
    is_coarse = len(np.unique(stamps)) < 0.8 * len(stamps)
    unit = unit or (1.0 if min(middle, steps.mean()) < _SHORTEST_TICKS else None)
    is_pause = steps > (
        max(MAX_GAP_SECONDS / unit, 2.5 * middle) if unit else max(1000, 100 * middle)
    )
    mean = steps[~is_pause].mean()
    is_bursty = np.mean(steps < 0.4 * mean) >= 0.45 or np.mean(steps < 0.6 * mean) >= 0.7
    is_bursty &= np.count_nonzero(steps[~is_pause] > mean) >= 4  # or else rows were lost
    is_bursty &= not (unit and rate and abs(middle * unit * rate - 1) < 0.1)
    is_rounded = _is_rounded(steps[~is_pause], middle) and not (
        unit and rate and abs(middle * unit * rate - 1) < abs(mean * unit * rate - 1)
    )
    if not (is_coarse or is_bursty or is_rounded):
        return stamps

    # Each burst's first row is the mark to go by. A stretch may begin within a burst.
    marks = np.flatnonzero((steps > (0 if is_coarse and middle > mean else mean)) & ~is_pause) + 1
    bounds = [0, *(np.flatnonzero(is_pause) + 1), len(stamps)]
    even = np.empty(len(stamps))
    for first, last in pairwise(bounds):
        own = marks[np.searchsorted(marks, first) : np.searchsorted(marks, last)]
        step = (stamps[own[-1]] - stamps[own[0]]) / (own[-1] - own[0]) if len(own) > 1 else mean
        if is_rounded and not is_coarse and len(own) > 1:  # any two marks may be a tick off
            step = np.polyfit(np.arange(last - first), stamps[first:last] - stamps[first], 1)[0]
        even[first:last] = stamps[first] + np.arange(last - first) * step
    return even


def _is_rounded(steps: np.ndarray, tick: float, rows: int = 50) -> bool:
    """Steady rows under a clock with coarser ticks. Lost rows would make some spans longer."""
    if len(steps) < 3 * rows or abs(steps.mean() / tick - 1) < 0.03:
        return False
    times = steps.cumsum()
    return bool(np.ptp(times[rows:] - times[:-rows]) < 1.5 * tick)


def _longest_fall(step: float, rows: int) -> float:
    """Rows may be a little out of order. A clock that begins again is another recording."""
    return step * min(100, max(5, rows / 4))


def _without_strays(stamps: np.ndarray, step: float) -> np.ndarray:
    """Which rows to keep: not a single one whose stamp is far from both its neighbours'."""
    steps, far = np.diff(stamps), 100 * step
    up, down = steps > far, steps < -far
    is_stray = (up[:-1] & down[1:]) | (down[:-1] & up[1:])
    is_stray &= np.abs(steps[:-1] + steps[1:]) < far
    first = len(stamps) > 10 and (down[0] or steps[0] > 100 * far * len(stamps)) and not is_stray[0]
    return ~np.concatenate([[first], is_stray, [down[-1] and not is_stray[-1]]])

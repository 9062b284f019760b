"""From a table of numbers to a signal: its channels in order, at an even rate, gaps filled."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from fedweave_core.errors import DataError
from fedweave_core.modality import Modality
from fedweave_core.readers.names import heading_key
from fedweave_core.readers.signals.numbers import LARGEST, MAX_STEPS, Numbers
from fedweave_core.readers.spelling import epoch_unit

MAX_CHANNELS = 512
MAX_GAP_SECONDS = 1.0  # a longer gap is not filled in
MAX_GAP_STEPS = 5  # unless it is this short

_UNITS = {
    "(s|secs?|seconds?)": 1.0,
    "(ms|msecs?|millis|milliseconds?)": 1e-3,
    "([uμ]s|usecs?|micros|microseconds?)": 1e-6,
    "(ns|nanos|nanoseconds?)": 1e-9,
}
_TIME = "(elapsed|epoch|unix|sensor|relative)?(time|timestamp|datetime|elapsed|epoch|ts|t)"
# Numbers that are no measurement. A label among the channels would give the answer away.
_BOOKKEEPING = re.compile(
    r"|unnamed\d*|index|idx|id|no|#|row|step|frame|sample|counter|seq|date|day"
    r"|(label|class|activity|target|subject|user|participant|device|group|split|sample)(id|no)?"
)


@dataclass(frozen=True)
class Track:
    """One recording of a signal. Steps that fall in a long gap are NaN."""

    source: str
    steps: np.ndarray  # float32, steps by channels
    origin: float | None = None  # the time of the first step, in seconds
    has_unknown_clock: bool = False  # a time column whose unit nothing tells


class Recording:
    """A table of numbers, with its time column told apart from its channels."""

    def __init__(self, numbers: Numbers) -> None:
        self.source, self._values, self._headings = numbers.source, numbers.values, numbers.headings
        self._time, self._unit = numbers.timestamps, None if numbers.timestamps is None else 1.0
        self._columns = [c for c in range(self._values.shape[1]) if c != self._time]
        if self._headings:
            roles = [_role(heading) for heading in self._headings]
            clocks = [c for c in self._columns if roles[c][0] == "time" and self._runs_on(c)]
            if clocks and (self._time is None or not self._runs_on(self._time)):
                self._time, self._unit = clocks[0], roles[clocks[0]][1]
            self._columns = [c for c in self._columns if roles[c][0] != "other" and c not in clocks]
        elif self._time is None and self._first_column_counts():
            self._time, self._columns = 0, self._columns[1:]

    @property
    def channels(self) -> tuple[str, ...]:
        """The names in the header without their units, or else 1, 2, 3."""
        if not self._headings:
            return _numbered(len(self._columns))
        return _channel_names(tuple(self._headings[c] for c in self._columns))

    def rate(self) -> float | None:
        """Steps a second, if the time column tells."""
        ticks = self._ticks()
        unit = None if ticks is None else self._seconds_per_tick(ticks, None)
        return 1 / (_usual_step(ticks) * unit) if ticks is not None and unit else None

    def track(self, modality: Modality) -> Track:
        """The channels that `modality` names, at its rate."""
        columns = self._pick(modality.channels or self.channels)
        values = self._values[:, columns]
        values = np.where(np.abs(values) <= LARGEST, values, np.nan)
        if np.isnan(values).all(axis=0).any():
            raise DataError(f"{self.source}: one of its channels holds no numbers")
        ticks = None if self._time in columns else self._ticks()
        if ticks is None:
            times = np.arange(len(values)) / (modality.rate or 1)
            return Track(self.source, self._resample(times, values, 1 / (modality.rate or 1)))
        unit = self._seconds_per_tick(ticks, modality.rate)
        if unit is None:
            steps = self._resample((ticks - ticks.min()) / _usual_step(ticks), values, 1)
            return Track(self.source, steps, has_unknown_clock=_usual_step(ticks) != 1)
        step = 1 / modality.rate if modality.rate else _usual_step(ticks) * unit
        steps = self._resample((ticks - ticks.min()) * unit, values, step)
        return Track(self.source, steps, origin=float(ticks.min() * unit))

    def _runs_on(self, column: int) -> bool:
        """Tells a time column from, say, a temperature that is also headed `T`."""
        steps = np.diff(self._values[:, column])
        rises, falls = np.sum(steps > 0), np.sum(steps < 0)
        is_letter = self._headings and len(self._headings[column]) == 1
        return not is_letter or bool(min(rises, falls) <= 0.05 * max(rises, falls))

    def _first_column_counts(self) -> bool:
        if len(self._values) < 10 or len(self._columns) < 2:
            return False
        steps = np.diff(self._values, axis=0)
        rising = steps.min(axis=0) > 0
        return bool(rising[0] and not rising.all())

    def _pick(self, channels: Sequence[str]) -> list[int]:
        if len(channels) > MAX_CHANNELS or not channels:
            raise DataError(
                f"{self.source}: {len(channels)} channels; a signal has a row per time step and "
                f"1 to {MAX_CHANNELS} columns"
            )
        is_named = tuple(channels) != _numbered(len(channels))
        if self._headings:
            columns = _columns_by_name(tuple(self._headings))
            if all(heading_key(name) in columns for name in channels):
                return [columns[heading_key(name)] for name in channels]
        elif len(channels) == self._values.shape[1]:
            return list(range(len(channels)))
        if len(channels) == len(self._columns) and not (self._headings and is_named):
            return self._columns
        raise DataError(
            f"{self.source}: has the channels {', '.join(self.channels):.80}, "
            f"not {', '.join(channels):.80}"
        )

    def _ticks(self) -> np.ndarray | None:
        if self._time is None:
            return None
        ticks = self._values[:, self._time]
        rows = np.arange(len(ticks))
        known = np.isfinite(ticks)
        if known.sum() < 3:
            return None
        if not known.all():
            trend = rows * np.median(np.diff(ticks[known]) / np.diff(rows[known]))
            ticks = trend + np.interp(rows, rows[known], (ticks - trend)[known])
        distinct, first_rows = np.unique(ticks, return_index=True)
        if len(distinct) < 3:
            return None
        if len(distinct) < 0.8 * len(ticks):  # a coarse clock, which stamps many steps alike
            step = (distinct[-1] - distinct[1]) / (first_rows[-1] - first_rows[1])
            ticks = ticks[0] + rows * step
        if ticks[-1] < ticks[0] and np.all(np.diff(ticks) <= 0):
            return ticks  # newest first
        jumps = np.flatnonzero(np.diff(ticks) < -100 * _usual_step(ticks))
        if len(jumps):
            raise DataError(f"{self.source}: its clock jumps back after step {jumps[0] + 1}")
        return ticks

    def _seconds_per_tick(self, ticks: np.ndarray, rate: float | None) -> float | None:
        step = _usual_step(ticks)
        if not self._unit and 36_526 < ticks[0] < 60_000 and step < 9e-4:
            return 86_400  # a spreadsheet's dates, which count days since 1900
        if unit := self._unit or epoch_unit(ticks[0]) or (1.0 if step < 0.9 else None):
            return unit
        if rate and step == 1:  # a counter
            return 1 / rate
        return min(_UNITS.values(), key=lambda u: abs(np.log(step * u * rate))) if rate else None

    def _resample(self, times: np.ndarray, values: np.ndarray, step: float) -> np.ndarray:
        """`values` at 0, step, 2 step and so on. Mere jitter changes no value."""
        order = np.argsort(times, kind="stable")
        times, values = times[order], values[order]
        if np.abs(times - np.arange(len(times)) * step).max() < step / 2:
            if not np.isnan(values).any():
                return values.astype(np.float32)
            times = np.arange(len(times)) * step
        count = round(times[-1] / step) + 1
        if count > min(MAX_STEPS, max(100_000, 100 * len(times))):
            raise DataError(
                f"{self.source}: its {len(times):,} rows span {count:,} steps; check its time "
                "column and `rate`, or cut it into a file per stretch"
            )
        grid = np.arange(count) * step
        longest = max(MAX_GAP_SECONDS, (MAX_GAP_STEPS + 1.5) * max(step, _usual_step(times)))
        steps = np.empty((count, values.shape[1]), np.float32)
        for channel, column in enumerate(values.T):
            known = ~np.isnan(column)
            steps[:, channel] = np.interp(grid, times[known], column[known])
            edges = np.concatenate([[0], times[known], [grid[-1]]])
            for gap in np.flatnonzero(np.diff(edges) > longest):
                first, last = round(edges[gap] / step), round(edges[gap + 1] / step)
                steps[first + (gap > 0) : last + (gap == len(edges) - 2), channel] = np.nan
        return steps


def resolve(modality: Modality, recordings: Sequence[Recording]) -> Modality:
    """`modality`, with the channels and rate that most recordings have where it gives none."""
    found: dict[str, object] = {}
    headers = Counter(recording.channels for recording in recordings)
    if not modality.channels and any(headers):
        widths = Counter(len(recording.channels) for recording in recordings if recording.channels)
        usual = [names for names in sorted(headers) if len(names) == widths.most_common(1)[0][0]]
        found["channels"] = list(max(usual, key=lambda h: (h != _numbered(len(h)), headers[h])))
    if not modality.rate:
        rates = sorted(filter(None, map(_rate_or_none, recordings)))
        found["rate"] = _nominal(rates[len(rates) // 2]) if rates else None
    return modality.model_copy(update=found)


def _rate_or_none(recording: Recording) -> float | None:
    try:
        return recording.rate()
    except DataError:  # reported when its track is made
        return None


def _nominal(rate: float) -> float:
    """The round rate that a sensor was set to, so that devices whose clocks differ agree."""
    one, two, three = (float(f"{rate:.{digits}g}") for digits in (1, 2, 3))
    candidates = (one, 2.0 ** round(np.log2(rate)), two, three)
    return next(candidate for candidate in candidates if abs(candidate / rate - 1) < 0.01)


def _usual_step(ticks: np.ndarray) -> float:
    """The mean step between gaps. The median alone is off when the clock is rounded."""
    steps = np.diff(np.unique(ticks))
    if not len(steps):
        return 1.0
    middle = np.partition(steps, len(steps) // 2)[len(steps) // 2]
    return float(steps[steps < 1.75 * middle].mean())


@cache
def _role(heading: str) -> tuple[str, float | None]:
    """`time` with its unit if the heading gives one, `other`, or `channel`."""
    key = heading_key(heading)
    if re.fullmatch(_TIME, key):
        return "time", None
    for spellings, unit in _UNITS.items():
        if key != "s" and re.fullmatch(f"({_TIME}(in)?)?{spellings}(elapsed)?", key):
            return "time", unit
    return "other" if _BOOKKEEPING.fullmatch(key) else "channel", None


@cache
def _channel_names(headings: tuple[str, ...]) -> tuple[str, ...]:
    if headings == tuple(str(n) for n in range(len(headings))):
        return _numbered(len(headings))
    full = tuple(" ".join(heading.lower().split()) for heading in headings)
    if len(set(map(heading_key, full))) < len(full):
        return _numbered(len(full))
    bare = tuple(_without_unit(name) for name in full)
    return bare if len(set(bare)) == len(bare) else full


@cache
def _columns_by_name(headings: tuple[str, ...]) -> dict[str, int]:
    return {
        heading_key(name): column
        for spell in (_without_unit, str)
        for column, name in enumerate(map(spell, headings))
    }


def _without_unit(heading: str) -> str:
    return re.sub(r"(?<=\S) ?[(\[].*[)\]]$", "", heading)


def _numbered(count: int) -> tuple[str, ...]:
    return tuple(str(n + 1) for n in range(count))

"""From a table of numbers to a signal: its channels in order and in the model's units, evenly."""

import re
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from fedweave_core.errors import DataError
from fedweave_core.modality import Modality
from fedweave_core.readers.signals.choice import Choice
from fedweave_core.readers.signals.clock import JumpError, Ticks, read_ticks
from fedweave_core.readers.signals.numbers import LARGEST, MAX_STEPS, Numbers
from fedweave_core.readers.signals.resampling import is_on_grid, resample
from fedweave_core.readers.signals.rows import Flaw, describe_flaws
from fedweave_core.readers.signals.units import conversion, seconds_in


@dataclass(frozen=True)
class Track:
    """One recording of a signal. Steps that fall in a long gap are NaN."""

    source: str
    steps: np.ndarray  # float32, steps by channels
    origin: float | None = None  # the time of the first step, in seconds
    has_unknown_clock: bool = False  # a time column whose unit nothing tells
    recorded_rate: float | None = None  # as the file's own clock shows it
    has_open_date: bool = False  # its day and month may be the other way round
    choice: Choice | None = field(default=None, repr=False)
    blanks: int = 0  # cells of its channels that held no number
    losses: tuple[str, ...] = ()  # what was left out of this file, each naming it


@dataclass(frozen=True)
class Timing:
    """When the rows were measured, from the earliest: in seconds, or else in steps."""

    times: np.ndarray
    row_step: float
    origin: float | None = None
    is_clocked: bool = False


class Recording:
    """A file, and the choice that was made for its layout."""

    def __init__(self, numbers: Numbers, choice: Choice, modality: Modality) -> None:
        self.numbers, self.choice, self.modality = numbers, choice, modality

    @cached_property
    def ticks(self) -> Ticks | None:
        if not self.choice.time:
            return None
        try:
            return read_ticks(
                stamps(self.numbers.values, self.choice), self.choice.tick, self.modality.rate
            )
        except JumpError as jump:
            raise DataError(
                f"{self.numbers.source}: its clock jumps back after line "
                f"{self.numbers.rows.lines[jump.args[0]]}. Cut the file there, or set `time: none`"
            ) from None

    def unit(self, rate: float | None) -> float | None:
        """The seconds in a tick."""
        setting = seconds_in(self.modality.time_unit or "")
        return self.ticks.unit(self.choice.tick, setting, rate) if self.ticks else None

    def rate(self, expected: float | None = None) -> float | None:
        """Steps a second, if the file tells. `expected` settles the unit of a bare clock."""
        if self.numbers.layout.stated_clock:
            return self.numbers.layout.stated_clock[1]
        unit = self.unit(expected)
        if not (self.ticks and unit) or (self.ticks.step == 1 and not self.unit(None)):
            return None
        return 1 / (self.ticks.step * unit)

    def timing(self, rate: float | None) -> Timing:
        """Of the rows that `kept` keeps."""
        if not self.ticks:
            origin, rate = self.numbers.layout.stated_clock or (None, rate)
            rows = np.arange(len(self.numbers.values))
            return Timing(rows / (rate or 1), 1 / (rate or 1), origin, origin is not None)
        ticks, step = self.ticks.values, self.ticks.step
        if not (unit := self.unit(rate)):
            return Timing((ticks - ticks.min()) / step, 1.0)
        origin = float(ticks.min() * unit) + self.ticks.epoch(unit)
        return Timing((ticks - ticks.min()) * unit, step * unit, origin, True)

    def kept(self, rows: np.ndarray) -> np.ndarray:
        """Without those whose time is a stray."""
        return rows if not self.ticks or self.ticks.kept is None else rows[self.ticks.kept]

    def track(self, modality: Modality) -> Track:
        """At the modality's rate."""
        numbers, choice, source = self.numbers, self.choice, self.numbers.source
        numbers.require_one_reading()
        self._require_legible()
        values = self.kept(channel_values(source, numbers.values, choice, modality))
        is_blank = np.isnan(values)
        has_blanks = is_blank.any()
        if has_blanks and len(empty := np.flatnonzero(is_blank.all(axis=0))):
            raise DataError(f"{source}: {choice.title(choice.channels[empty[0]])} holds no numbers")
        timing = self.timing(modality.rate)
        step = 1 / modality.rate if modality.rate and timing.is_clocked else timing.row_step
        steps = self._on_grid(timing, values, step, has_blanks)
        losses = describe_flaws(source, self._flaws(), choice.time + choice.channels)
        return Track(
            source,
            steps,
            timing.origin,
            has_unknown_clock=bool(self.ticks and not timing.is_clocked and self.ticks.step != 1),
            recorded_rate=self.rate(modality.rate),
            has_open_date="date_order" in numbers.layout.findings.open,
            choice=choice,
            blanks=int(is_blank.sum()),
            losses=(*losses, *self._gaps(steps)),
        )

    def _on_grid(
        self, timing: Timing, values: np.ndarray, step: float, has_blanks: bool
    ) -> np.ndarray:
        times = timing.times
        if (times[1:] < times[:-1]).any():
            order = np.argsort(times, kind="stable")
            times, values = times[order], values[order]
        snap = is_on_grid(times, step)
        if snap and not has_blanks:
            return values.astype(np.float32, order="C")
        count = round(times[-1] / step) + 1
        if count > min(MAX_STEPS, max(100_000, 100 * len(times))):
            line = self.kept(self.numbers.rows.lines)[np.abs(np.diff(timing.times)).argmax()]
            raise DataError(
                f"{self.numbers.source}: its {len(times):,} rows span {count:,} steps, with the "
                f"longest pause after line {line}. Check `time`, `time-unit`, `date-order` and "
                "`rate`, or cut it into a file per stretch"
            )
        return resample(times, values, range(count), step, row_step=timing.row_step, snap=snap)

    def _require_legible(self) -> None:
        """Many numbers in a form that is not read, such as (5) for -5, are no stray damage."""
        rows = self.numbers.rows
        for place in self.choice.channels if rows.flaws else ():
            flaws = [f for f in rows.flaws if f.column == place and re.search(r"\d", f.problem)]
            if (count := sum(len(flaw.lines) for flaw in flaws)) > max(3, len(rows.lines) // 20):
                raise DataError(
                    f"{self.numbers.source}, line {flaws[0].lines[0]}: {flaws[0].problem}, nor are "
                    f"{count - 1:,} more in {self.choice.title(place)}. Write them as in -1.5"
                )

    def _flaws(self) -> list[Flaw]:
        rows = self.numbers.rows
        if not self.ticks or self.ticks.kept is None or self.ticks.kept.all():
            return rows.flaws
        strays = rows.lines[~self.ticks.kept].tolist()
        return [*rows.flaws, Flaw(strays, "its time is far from the others'")]

    def _gaps(self, steps: np.ndarray) -> list[str]:
        """Where one channel's blanks cost steps that others have."""
        if not np.isnan(steps.sum()):
            return []
        is_gap = np.isnan(steps)
        lost = is_gap[~is_gap.all(axis=1)].sum(axis=0)
        return [
            f"{self.numbers.source}: {self.choice.title(place)} is blank for too long to fill in, "
            f"so {count:,} of {len(steps):,} steps are left out"
            for place, count in zip(self.choice.channels, lost, strict=True)
            if count
        ]


def stamps(values: np.ndarray, choice: Choice) -> np.ndarray:
    """The time of each row, in ticks."""
    return values[:, choice.time].sum(axis=1)


def channel_values(
    source: str, values: np.ndarray, choice: Choice, modality: Modality
) -> np.ndarray:
    """The channels in the modality's order and units. What is not finite becomes NaN."""
    first, count = choice.channels[0], len(choice.channels)
    is_view = choice.channels == tuple(range(first, first + count))  # spares a long log a copy
    values = values[:, first : first + count] if is_view else values[:, choice.channels]
    for channel, (have, want) in enumerate(zip(choice.units, units_of(modality), strict=False)):
        if (factors := conversion(have, want)) is None:
            raise DataError(
                f"{source}: {choice.title(choice.channels[channel])} is in {have}, which cannot "
                f"be converted to {want}. Check `channels` and `units`"
            )
        if factors != (1, 0):
            values, is_view = values.copy() if is_view else values, False
            values[:, channel] = values[:, channel] * factors[0] + factors[1]
    is_huge = (values > LARGEST) | (values < -LARGEST)
    return np.where(is_huge, np.nan, values) if is_huge.any() else values


def units_of(modality: Modality) -> list[str]:
    """One for each channel, or none."""
    units = modality.units or []
    return units * len(modality.channels or "1") if len(units) == 1 else units

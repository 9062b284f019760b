"""Which columns of one layout are a modality's time and its channels."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fedweave_core.errors import DataError, SettingsError, suggest
from fedweave_core.modality import Modality
from fedweave_core.readers.signals.cells import Column
from fedweave_core.readers.signals.clock import DAY
from fedweave_core.readers.signals.headings import (
    channel_names,
    find_column,
    hint,
    numbered,
    split_unit,
    time_unit,
)
from fedweave_core.readers.signals.layout import Layout
from fedweave_core.readers.signals.numbers import Numbers
from fedweave_core.readers.signals.roles import (
    CHANNEL,
    EVEN_CLOCK,
    UNEVEN_CLOCK,
    Evidence,
    Role,
    judge,
)
from fedweave_core.readers.signals.units import seconds_in

MAX_CHANNELS = 512


class MismatchError(DataError):
    """A layout lacks a modality's channels. The message goes on from a file's name."""


@dataclass(frozen=True)
class Choice:
    """Columns are given by their place in the file, from 0."""

    layout: Layout  # of the first file
    columns: tuple[Column, ...]  # under the modality's `header`, where that applies
    roles: tuple[Role, ...]
    time: tuple[int, ...]  # none, one, or a date and a time of day
    channels: tuple[int, ...]
    tick: float | None  # in seconds, where the file states it

    @property
    def names(self) -> tuple[str, ...]:
        return channel_names([self.columns[place].heading for place in self.channels])

    @property
    def units(self) -> tuple[str, ...]:
        return tuple(self.columns[place].unit for place in self.channels)

    @property
    def left_out(self) -> dict[int, Role]:
        unused = Role("other", "it is not one of the `channels`")
        return {
            place: unused if role is CHANNEL else role
            for place, role in enumerate(self.roles)
            if place not in self.time + self.channels
        }

    def title(self, place: int) -> str:
        heading = self.columns[place].heading
        return f"column {place + 1}" + (f" '{heading:.40}'" if heading else "")

    def as_header(self, names: Sequence[str]) -> list[str]:
        """The `header` that makes this choice again, from however few rows."""
        header = ["id" if role.kind == "code" else "" for role in self.roles]
        for place in self.time[-1:]:
            header[place] = "time"
        for place, name in zip(self.channels, names, strict=True):
            header[place] = name
        return header

    def without(self, place: int, reason: str) -> "Choice":
        roles = list(self.roles)
        roles[place] = Role("other", reason, is_sure=False)
        channels = tuple(channel for channel in self.channels if channel != place)
        return replace(self, roles=tuple(roles), channels=channels)


def choose(
    files: Sequence[Numbers],
    modality: Modality,
    *,
    learn: bool,
    labels: Sequence[Collection[str]] = (),
    label_column: str | None = None,
) -> Choice:
    """For files of one layout. Raises MismatchError.

    Without `learn`, the modality is a model's, and may have been set for another layout.
    """
    if len(files[0].columns) > 4 * MAX_CHANNELS:
        raise MismatchError(_wrong_size(len(files[0].columns)))
    tables = [file.values for file in files]
    if not learn and label_column is None and _has_only_channels(files[0], tables, modality):
        places = tuple(range(len(columns := files[0].columns)))
        return Choice(files[0].layout, columns, (CHANNEL,) * len(columns), (), places, None)
    columns = _with_header(files[0], modality, tables, learn)
    roles, evidence = judge(columns, tables, labels)
    label = None if label_column is None else place_of(label_column, columns)
    if label is not None:
        roles[label] = Role("code", "it is the `label`")
    time = _time(columns, roles, evidence, modality, learn)
    if modality.channels:
        channels = _named(modality, columns, roles, evidence, time, learn)
    else:
        channels = [place for place, role in enumerate(roles) if role is CHANNEL]
    if roles[0] == UNEVEN_CLOCK and not (time or 0 in channels):
        time = [0] if modality.channels or not learn else []
    if not 0 < len(channels) <= MAX_CHANNELS and not any(role.kind == "doubt" for role in roles):
        raise MismatchError(_wrong_size(len(channels)))
    if label in channels:
        raise SettingsError(f"The `label` column '{label_column}' cannot be one of the `channels`.")
    time = [] if set(time) & set(channels) else time
    tick = _tick(columns[time[-1]], time[-1], evidence[time[-1]]) if time else None
    return Choice(files[0].layout, columns, tuple(roles), tuple(time), tuple(channels), tick)


def place_of(name: str, columns: Sequence[Column]) -> int | None:
    """The column with this heading, or else this number, from 1."""
    place = find_column(name, [column.heading for column in columns])
    if place is None and name.isdecimal() and 0 < int(name) <= len(columns):
        return int(name) - 1
    return place


def _wrong_size(count: int) -> str:
    return f"has {count} channels; a signal has a row per time step and 1 to {MAX_CHANNELS} columns"


def _has_only_channels(file: Numbers, tables: Sequence[np.ndarray], modality: Modality) -> bool:
    """A bare array as wide as the model's, which is most of what a model is asked."""
    wanted, header = modality.channels or [], modality.header or []
    is_bare = set(file.columns) == {Column()} and len(file.columns) == len(wanted)
    is_in_order = len(header) != len(wanted) or header == wanted
    is_by_position = (
        not wanted[:1] or not wanted[0].isdecimal() or tuple(wanted) == numbered(len(wanted))
    )
    return is_bare and is_in_order and is_by_position and not Evidence(tables, 0).runs_on


def _with_header(
    file: Numbers, modality: Modality, tables: Sequence[np.ndarray], learn: bool
) -> tuple[Column, ...]:
    """The columns under the modality's `header`, if that is meant for them."""
    header, is_numbered = modality.header, all(map(str.isdecimal, modality.channels or ["no"]))
    if not header or (file.layout.has_header and not is_numbered):
        return file.columns
    if len(header) != len(file.columns):
        if learn and not file.layout.has_header and not modality.channels:
            raise MismatchError(f"has {len(file.columns)} columns, and `header` {len(header)}")
        return file.columns
    for place, (name, column) in enumerate(zip(header, file.columns, strict=True)):
        own = Evidence(tables[:5], place)
        if not learn and (
            (name == "time" and column.kind != "times" and len(tables[0]) > 2 and not own.runs_on)
            or (name == "id" and not own.is_whole)
            or (name in (modality.channels or ()) and not _may_be_channel(column))
        ):
            return file.columns
    return tuple(
        replace(column, heading=name, unit=split_unit(name)[1] or column.unit)
        for column, name in zip(file.columns, header, strict=True)
    )


def _may_be_channel(column: Column) -> bool:
    return column.kind == "numbers" and hint(column.heading, column.unit) not in ("time", "label")


def _time(
    columns: Sequence[Column],
    roles: list[Role],
    evidence: Sequence[Evidence],
    modality: Modality,
    learn: bool,
) -> list[int]:
    """The time column. What the setting rules out as one becomes a channel in `roles`."""
    setting = modality.time or ""
    named = place_of(setting, columns)
    if setting.lower() == "none" and named is None:
        if roles[0] in (EVEN_CLOCK, UNEVEN_CLOCK):
            roles[0] = CHANNEL
        return []
    if named is not None and columns[named].kind in ("numbers", "times"):
        if learn or roles[named].kind == "clock" or evidence[named].rises:
            roles[named] = Role("clock", "it is a clock", rank=-1)
    elif setting and learn:
        headings = [column.heading for column in columns if column.heading]
        raise MismatchError(f"has no times in a column '{setting}'. {suggest(setting, headings)}")
    clocks = [place for place, role in enumerate(roles) if role.kind == "clock"]
    clocks.sort(key=lambda place: (not evidence[place].runs_on, roles[place].rank))
    times = [place for place in clocks if columns[place].kind == "times"]
    dates = [p for p in times if not any((known % DAY).any() for known in evidence[p].known)]
    of_day = [p for p in times if all((known < DAY).all() for known in evidence[p].known)]
    if dates and of_day and dates != of_day and clocks[0] in dates + of_day:
        return [dates[0], of_day[0]]
    return clocks[:1]


def _tick(column: Column, place: int, own: Evidence) -> float | None:
    if column.kind == "times":
        return 1.0
    if place and not column.heading and not own.is_epoch:
        is_androids = own.is_whole and own.mostly(lambda steps: 2e6 <= np.median(steps) <= 5e8)
        return 1e-9 if is_androids else None
    return seconds_in(column.unit) or time_unit(column.heading)


def _named(
    modality: Modality,
    columns: Sequence[Column],
    roles: list[Role],
    evidence: Sequence[Evidence],
    time: list[int],
    learn: bool,
) -> list[int]:
    """The columns of `channels`: by heading, by number, or else by position."""
    wanted, headings = modality.channels or [], [column.heading for column in columns]
    usable = [place for place, column in enumerate(columns) if column.kind == "numbers"]
    by_heading = [find_column(name, headings) for name in wanted]
    if set(by_heading) <= set(usable):
        return [place for place in by_heading if place is not None]

    sure = [place for place in usable if roles[place] is CHANNEL]
    has_names = any(headings[place] for place in sure)
    are_numbers = all(re.fullmatch(r"[1-9]\d*", name) for name in wanted)
    by_number = _by_number(wanted, usable, roles, modality) if are_numbers else None
    if by_number and tuple(wanted) != numbered(len(wanted)):
        return by_number
    if are_numbers or not has_names:
        had_clock = bool(modality.time or "time" in (modality.header or ()))
        for reading in _readings(usable, roles, evidence, time, has_names, had_clock, learn):
            if len(reading) == len(wanted):
                return sorted(reading)
    if by_number and learn:
        return by_number
    names = channel_names([headings[place] for place in sure])
    remedy = "" if has_names else ". Name its columns with `header`"
    raise MismatchError(
        f"has the channels {', '.join(names):.80}, not {', '.join(wanted):.80}{remedy}"
    )


def _readings(
    usable: list[int],
    roles: Sequence[Role],
    evidence: Sequence[Evidence],
    time: Sequence[int],
    has_names: bool,
    had_clock: bool,
    learn: bool,
) -> Iterator[list[int]]:
    """The sets of columns that may be the channels, likeliest first. Their count decides."""
    yield (sure := [place for place in usable if roles[place] is CHANNEL])
    yield (filled := [p for p in sure if any(len(known) > 1 for known in evidence[p].known)])
    yield (doubtful := sure + [place for place in usable if roles[place].kind == "doubt"])
    if not has_names:
        yield doubtful + [p for p in usable if roles[p].kind == "code" and not roles[p].is_sure]
        yield [place for place in usable if place not in time]
        if not (had_clock and time and evidence[time[0]].is_even(1e-3, 0.9)):
            yield usable
    if not learn:  # one file cannot show that its constant is a label
        yield [p for p in filled if not evidence[p].is_stepwise or len(evidence[p].codes[0]) > 1]


def _by_number(
    wanted: Sequence[str], usable: Collection[int], roles: Sequence[Role], modality: Modality
) -> list[int] | None:
    """From 1, after a leading time column, unless `time` or the last column shows it counts."""
    numbers = list(map(int, wanted))
    skips_first = roles[0].kind == "clock" and modality.time != "1" and max(numbers) < len(roles)
    places = [number - (not skips_first) for number in numbers]
    is_valid = set(places) <= set(usable) and not (0 in places and roles[0].kind == "clock")
    return places if is_valid else None

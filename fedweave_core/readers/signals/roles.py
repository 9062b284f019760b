"""What each column is, judged once for all files of one layout, by its name and its values."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from itertools import chain
from typing import Literal, NamedTuple

import numpy as np

from fedweave_core.readers.signals.cells import Column
from fedweave_core.readers.signals.headings import ends_in_code, hint
from fedweave_core.readers.spelling import epoch_unit

_FILES_JUDGED = 100
_ROWS_FOR_TREND = 5000
_FEWEST_ROWS = 10  # fewer may rise by chance
_MOST_CODES = 100
_CODES_A_FILE = 20  # where they change from row to row
_ROWS_A_CODE_LASTS = 20


class Role(NamedTuple):
    """A `doubt` could be a channel or not. Of several clocks, the lowest `rank` keeps the time."""

    kind: Literal["channel", "clock", "code", "other", "doubt"]
    reason: str = ""
    rank: int = 0
    is_sure: bool = True  # or else leaving the column out is worth a warning


CHANNEL = Role("channel")
EVEN_CLOCK = Role("clock", "it rises evenly, like a clock", rank=3, is_sure=False)
UNEVEN_CLOCK = Role("doubt", "it rises like a clock, but unevenly")


class Evidence:
    """One column's numbers in some of the files."""

    def __init__(self, tables: Sequence[np.ndarray], place: int) -> None:
        self._columns = [table[:, place] for table in tables]

    @cached_property
    def known(self) -> list[np.ndarray]:
        return [column[np.isfinite(column)] for column in self._columns]

    @cached_property
    def is_whole(self) -> bool:
        starts = (column[:20] for column in self._columns)  # most columns fail at once
        return not any((np.floor(own) < own).any() for own in chain(starts, self._columns))

    @cached_property
    def runs_on(self) -> bool:
        """In one direction, but for a few rows."""

        def test(steps: np.ndarray) -> bool:
            rises, falls = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
            return bool(min(rises, falls) <= 0.05 * max(rises, falls) > 0)

        return self.mostly(test, fewest_rows=2)

    @cached_property
    def rises(self) -> bool:
        return self.runs_on and self.mostly(lambda steps: np.mean(steps > 0) > 0.5)

    def is_even(self, within: float, share: float) -> bool:
        """Whether that share of the steps are within that part of the usual one."""

        def test(steps: np.ndarray) -> bool:
            usual = np.median(steps)
            return usual != 0 and np.mean(np.abs(steps / usual - 1) <= within) >= share

        return self.runs_on and self.mostly(test)

    @cached_property
    def has_one_pace(self) -> bool:
        """A clock rises as fast in one file as in the next, and a sensor seldom does."""
        paces = np.array([np.ptp(own) / len(own) for own in self.known if len(own)])
        return bool(np.mean(np.abs(paces - np.median(paces)) <= 0.05 * paces) >= 0.5)

    @cached_property
    def is_epoch(self) -> bool:
        middles = [column[len(column) // 2] for column in self._columns]
        is_sized = 2 * sum(bool(epoch_unit(middle)) for middle in middles) > len(middles)
        return is_sized and (self.runs_on or all(len(codes) < 2 for codes in self.codes))

    @cached_property
    def counts(self) -> bool:
        return self.is_whole and self.mostly(lambda steps: np.mean(steps == 1) >= 0.8)

    @cached_property
    def codes(self) -> list[np.ndarray]:
        """The different values of each file."""
        return [np.unique(column) for column in self.known]

    @property
    def has_few_values(self) -> bool:
        return max(map(len, self.codes)) <= _CODES_A_FILE

    @cached_property
    def rarely_changes(self) -> bool:
        changes = rows = 0
        for column in self._columns:
            known = column[np.isfinite(column)]
            changes += int(np.count_nonzero(known[1:] != known[:-1]))
            rows += len(known)
        return max(_FEWEST_ROWS, changes * _ROWS_A_CODE_LASTS) <= rows

    @property
    def is_stepwise(self) -> bool:
        return self.is_whole and self.rarely_changes

    @cached_property
    def ticks(self) -> bool:
        """Up by one every so many rows, as a clock of whole seconds does."""

        def test(steps: np.ndarray) -> bool:
            rows = np.diff(np.flatnonzero(steps == 1))
            return len(rows) > 2 and np.mean(np.abs(rows / np.median(rows) - 1) <= 0.1) >= 0.75

        return self.is_whole and self.runs_on and self.mostly(test)

    @cached_property
    def creeps(self) -> bool:
        """Up and down by one, as a rounded measurement does, and far from the first codes."""
        steps = np.concatenate([np.diff(column) for column in self.known])
        low = np.concatenate(self.codes).min()
        return np.abs(steps).max() == 1 and not 0 <= low <= 1

    def mostly(self, test: Callable[[np.ndarray], object], fewest_rows: int = _FEWEST_ROWS) -> bool:
        """Whether the steps from row to row pass in more than half of the files."""
        columns = [column for column in self._columns if len(column) >= fewest_rows][:25]
        lead = 0
        for done, column in enumerate(columns, 1):
            column = column[:_ROWS_FOR_TREND]
            steps = np.diff(column[np.isfinite(column)])
            lead += 1 if len(steps) >= fewest_rows - 1 and test(steps) else -1
            if abs(lead) > min(len(columns) - done, 6):
                break
        return lead > 0


def judge(
    columns: Sequence[Column], tables: Sequence[np.ndarray], labels: Sequence[Collection[str]] = ()
) -> tuple[list[Role], list[Evidence]]:
    """`labels` are those that the manifest gives each table, if they are known."""
    # Neighbours in a manifest are alike, so take files from all over it.
    some = sorted(range(len(tables)), key=lambda n: n * 0.618_034 % 1)[:_FILES_JUDGED]
    tables, labels = [tables[n] for n in some], [labels[n] for n in some] if labels else []
    evidence = [Evidence(tables, place) for place in range(len(columns))]
    roles = [_by_trend(columns, place, evidence) for place in range(len(columns))]
    clock = next((place for place, role in enumerate(roles) if role.kind == "clock"), 0)
    is_leading = True
    for place, (column, own) in enumerate(zip(columns, evidence, strict=True)):
        if roles[place] is not CHANNEL:
            continue
        is_sensor = hint(column.heading, column.unit) == "sensor"
        if not column.heading and any(other.heading for other in columns[place:]):
            roles[place] = Role("other", "it has no heading", is_sure=False)
        elif not is_sensor and own.is_stepwise:
            is_ahead = is_leading and not column.heading
            is_ahead = is_ahead and (place < clock or not all(e.is_whole for e in evidence[place:]))
            roles[place] = _of_stepwise(own, labels, is_ahead, is_ahead and place < clock)
        if roles[place].kind in ("channel", "doubt") and labels and own.rarely_changes:
            is_sensor &= column.heading.lower() != "y"
            has_others = not all(other.rarely_changes for other in evidence if not other.runs_on)
            roles[place] = _by_class(own, labels, is_sensor, has_others) or roles[place]
        is_leading &= roles[place] is not CHANNEL
    return roles, evidence


def _by_trend(columns: Sequence[Column], place: int, evidence: Sequence[Evidence]) -> Role:
    """Clocks, counters, and what the name gives away."""
    column, own = columns[place], evidence[place]
    said = hint(column.heading, column.unit)
    if column.kind == "words":
        return Role("other", "it holds words", is_sure=said != "sensor")
    if column.kind == "garbled":
        return Role("doubt", "its cells are more than a number each")
    if column.kind == "times":
        return Role("clock", "it holds times")
    is_letter = len(column.heading) == 1  # T is a temperature too, and X may count
    if said == "sensor" and not (is_letter and not place and own.counts):
        return CHANNEL
    if said == "time" and own.mostly(
        lambda steps: min(np.mean(steps < 0), np.mean(steps > 0)) > 0.35
    ):
        return Role("doubt", "it is named like a clock, but goes up and down")
    if said == "time" or (
        said == "clock" and own.runs_on and (not is_letter or not place or own.is_even(0.5, 0.75))
    ):
        return Role("clock", "it is a clock", rank=1)
    if own.is_epoch:
        return Role("clock", "it holds Unix times", rank=2)
    if said == "label" and (own.is_whole or own.runs_on or "label" in column.heading.lower()):
        if not (own.runs_on or own.counts or own.rarely_changes or own.has_few_values):
            return Role("doubt", "it is named like a label or an id, but varies like a sensor")
        return Role("code", "its name is that of a label, an id or a counter")
    if said == "code" and own.is_whole and not own.counts:
        is_few = ends_in_code(column.heading) and own.has_few_values
        is_code = own.runs_on or own.is_stepwise or is_few
        reason = "its name and whole numbers are those of a label or an id"
        return Role("code", reason, is_sure=False) if is_code else CHANNEL
    if not own.runs_on and not own.counts:
        return CHANNEL
    if len(columns) < 2 or all(other.is_even(1e-6, 1) for other in evidence):
        return CHANNEL
    is_first = place == 0 and not column.heading
    is_unnamed = not any(other.heading for other in columns)
    if own.counts:
        return Role("clock" if is_first and is_unnamed else "code", "it counts the rows", rank=4)
    if own.rises and own.is_even(0.5, 0.75):
        is_ahead = not column.heading and all(
            other.is_stepwise or other.runs_on or before.kind != "numbers"
            for other, before in zip(evidence[:place], columns, strict=False)
        )
        if is_ahead or (not (place and column.heading) and own.is_even(1e-3, 0.9)):
            return EVEN_CLOCK
        return Role("doubt", "it rises evenly, like a clock") if own.has_one_pace else CHANNEL
    if own.ticks:
        return Role("doubt", "it goes up by one every so many rows, like a clock")
    if is_first and is_unnamed and own.rises and not all(other.rises for other in evidence):
        return UNEVEN_CLOCK
    return CHANNEL


def _of_stepwise(
    own: Evidence, labels: Sequence[Collection[str]], is_ahead: bool, precedes_clock: bool
) -> Role:
    """Whole numbers that rarely change, under no telling name. Ids stand ahead of measurements."""
    values = np.unique(np.concatenate(own.codes))
    if precedes_clock or (is_ahead and len(values) == 1 and 0 < values[0] < _MOST_CODES):
        return Role("code", "it holds a code, ahead of the measurements", is_sure=False)
    has_one_class = len(set(chain(*labels))) == 1  # as a device of a fleet may
    if len(values) == 1 and not (has_one_class and 0 <= values[0] < _MOST_CODES):
        return CHANNEL
    if all(len(codes) < 2 for codes in own.codes):
        return Role("doubt", "it holds one whole number in each file, like a label or an id")
    pairs = zip(own.codes, labels, strict=False)
    follows = sum(1 < len(names) <= len(codes) <= len(names) + 1 for codes, names in pairs)
    are_codes = is_ahead or (len(values) > 2 and 0 <= values[0] < values[-1] < _MOST_CODES)
    if 2 * follows > len(own.codes) or (are_codes and not own.creeps):
        return Role("doubt", "it holds a few whole numbers for long stretches, like a label")
    return CHANNEL


def _by_class(
    own: Evidence, labels: Sequence[Collection[str]], is_sensor: bool, has_others: bool
) -> Role | None:
    """For a column whose values the class decides. Those of all classes mark pauses."""
    if any(len(names) != 1 for names in labels):
        return None
    by_class: dict[str, set[frozenset[float]]] = defaultdict(set)
    for (name,), codes in zip(labels, own.codes, strict=True):
        by_class[name].add(frozenset(codes.tolist()))
    pauses = frozenset.intersection(*(frozenset().union(*files) for files in by_class.values()))
    marks = [{codes - pauses for codes in files} for files in by_class.values()]
    if len(marks) < 2 or any(len(found) > 1 for found in marks):
        return None
    values = [found.pop() for found in marks]
    is_one_each = len(set(values)) == len(values) and all(len(codes) <= 1 for codes in values)
    if is_one_each and all(values) and own.is_whole and not is_sensor:
        return Role("code", "it holds the label", is_sure=False)
    is_telling = is_one_each and not pauses if is_sensor else any(values)
    if is_telling and has_others and len(labels) >= 2 * len(values):
        return Role("doubt", "all files of a class have the same values in it, like a label")
    return None

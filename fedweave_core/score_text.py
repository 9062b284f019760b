"""Scores as users read them: with no more digits than their samples can support."""

from collections.abc import Mapping, Sequence
from typing import Any

MOST_NAMED = 15

_NARROW = 0.04  # an interval from here down earns a third digit
_MANY_SAMPLES = 1000


def digits_for(interval: Sequence[float] | None) -> int:
    return 3 if interval and interval[1] - interval[0] <= _NARROW else 2


def digits_for_samples(samples: float) -> int:
    return 3 if samples >= _MANY_SAMPLES else 2


def share(value: float | None, digits: int = 2) -> str:
    """Only a perfect score reads as 1."""
    if value is None:
        return "n/a"
    while round(value, digits) == 1 > value + 1e-9:
        digits += 1
    return f"{value:.{digits}f}"


def span(interval: Sequence[float]) -> str:
    return " to ".join(f"{end:.{digits_for(interval)}f}" for end in interval)


def share_within(value: float, interval: Sequence[float] | None) -> str:
    """`0.91 (0.87 to 0.94)`."""
    return share(value, digits_for(interval)) + (f" ({span(interval)})" if interval else "")


def points(gain: float, interval: Sequence[float] | None) -> str:
    """`+2.1 points (-0.4 to +4.6)`, for a difference between two shares."""
    interval = interval if interval and interval[1] - interval[0] < 2 else None  # it says nothing
    # An end of the interval that is rounded to zero would seem to contradict the verdict.
    wide = interval[1] - interval[0] > 0.1 and min(map(abs, interval)) >= 0.005 if interval else 1
    digits = 0 if wide else 1
    ends = [_end(100 * end, digits) for end in interval or ()]
    return f"{100 * gain:+z.{digits}f} points" + (f" ({' to '.join(ends)})" if ends else "")


def _end(value: float, digits: int) -> str:
    while not round(value, digits) and abs(value) > 1e-6:
        digits += 1
    return f"{value:+z.{digits}f}"


def counted(count: int, plural: str) -> str:
    """`1 group`, `1,200 groups`."""
    return f"{count:,} {plural.removesuffix('s') if count == 1 else plural}"


def named(names: Sequence[str]) -> str:
    more = len(names) - MOST_NAMED
    return ", ".join(names[:MOST_NAMED]) + f" and {more:,} more" * (more > 0)


def text_table(rows: Sequence[Sequence[str]]) -> list[str]:
    """Lines, with the first column to the left and the others to the right."""
    rows = [[" ".join(cell.split())[:40] for cell in row] for row in rows]
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return ["  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in rows]


def interval_note(intervals: Mapping[str, Any]) -> str:
    """What the `intervals` of a summary or an evaluation rest on."""
    units = counted(intervals["count"], intervals["over"])
    if intervals["accuracy"]:
        return f"Brackets hold 95% intervals. The test has {units}."
    return f"The test has only {units}, which gives no interval."

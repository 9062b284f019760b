"""From rows at any times to the steps of an even grid.

A step depends only on the rows near it, so a stream that keeps its recent rows gets the
numbers that the whole file gives.
"""

import math
from functools import lru_cache, reduce

import numpy as np

MAX_GAP_SECONDS = 1.0  # a longer gap is not filled in
MAX_GAP_STEPS = 5  # unless it is this short

_FILTER_STEPS = 8  # on either side
_FILTERED_FROM = 1.2  # rows for each step; below this, little can fold back
_MOST_FINE_STEPS = 60_000_000


def resample(
    times: np.ndarray,
    values: np.ndarray,
    steps: range,
    step: float,
    *,
    row_step: float,
    snap: bool = False,
) -> np.ndarray:
    """`values` at `k * step` for each k in `steps`, as float32. In a long gap they are NaN.

    `times` are sorted, and count from the grid's origin. `row_step` is the usual time between
    rows. With `snap`, each row counts for its nearest step: see `is_on_grid`.
    """
    if snap:
        times = np.rint(times / step) * step
    grid = np.arange(steps.start, steps.stop) * step
    result = np.full((len(grid), values.shape[1]), np.nan, np.float32)
    if not (len(grid) and len(times)):
        return result
    longest = longest_gap(step, row_step)
    ends = min(times[0], grid[0]), max(times[-1], grid[-1])
    for channel, column in enumerate(values.T):
        known = ~np.isnan(column)
        own, column = (times, column) if known.all() else (times[known], column[known])
        if not len(own):
            continue
        if step >= _FILTERED_FROM * row_step and not snap and len(own) > 1:
            result[:, channel] = _filtered(own, column, steps, step, row_step)
        else:
            result[:, channel] = np.interp(grid, own, column)
        edges = np.concatenate([ends[:1], own, ends[1:]])
        for gap in np.flatnonzero(np.diff(edges) > longest):
            first = round(edges[gap] / step) + (gap > 0) - steps.start
            last = round(edges[gap + 1] / step) + (gap == len(own)) - steps.start
            result[max(first, 0) : max(last, 0), channel] = np.nan
    return result


def is_on_grid(times: np.ndarray, step: float, first_step: int = 0) -> bool:
    """Whether these are consecutive steps but for jitter, which then should change no value."""
    return bool(np.abs(times - (np.arange(len(times)) + first_step) * step).max() < step / 2)


def longest_gap(step: float, row_step: float) -> float:
    """The longest time between two rows that is filled in."""
    return max(MAX_GAP_SECONDS, (MAX_GAP_STEPS + 1.5) * max(step, row_step))


def reach(step: float, row_step: float) -> float:
    """How far on either side of a step the rows count, besides the next row beyond."""
    return (_FILTER_STEPS + 1) * step if step >= _FILTERED_FROM * row_step else 0.0


def _filtered(
    times: np.ndarray, column: np.ndarray, steps: range, step: float, row_step: float
) -> np.ndarray:
    """Without what is too fast for the grid, and would pass for something slow."""
    span = len(steps) + 2 * _FILTER_STEPS + 1
    parts = max(1, min(math.ceil(step / row_step - 0.02), _MOST_FINE_STEPS // span, len(times)))
    first = (steps.start - _FILTER_STEPS) * parts
    at = np.arange(first, first + span * parts) * (step / parts)
    fine = np.interp(at, times, column)
    # Beyond its ends, a recording goes on as its mirror image, about its trend there.
    for end, outside in ((times[0], at < times[0]), (times[-1], at > times[-1])):
        if outside.any():
            near = np.abs(times - end) <= max(_FILTER_STEPS * step, 2 * row_step)
            centred = times[near] - times[near].mean()
            slope = centred @ column[near] / (centred @ centred or 1)
            mirrored = np.interp(2 * end - at[outside], times[near], column[near] - slope * centred)
            fine[outside] = mirrored + slope * (at[outside] - times[near].mean())
    blocks = fine.reshape(span, parts)
    return reduce(
        np.add, (blocks[n:][: len(steps)] @ taps for n, taps in enumerate(_low_pass(parts)))
    )


@lru_cache(maxsize=16)
def _low_pass(parts: int) -> np.ndarray:
    """A windowed sinc that halves half the grid's rate, in a row of taps for each step."""
    offsets = np.arange(-_FILTER_STEPS * parts, _FILTER_STEPS * parts + 1) / parts
    taps = np.sinc(offsets) * np.kaiser(len(offsets), 6.0)
    return np.pad(taps / taps.sum(), (0, parts - 1)).reshape(-1, parts)

"""From the predictions of a recording's windows to stretches of one class each."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fedweave_core.errors import SettingsError
from fedweave_core.modality import TIMED_KINDS, Modality

# What a change of class must gain, in windows that are sure and do not overlap. Going to
# another class and back costs twice this, so one stray window is overruled and two are not.
CHANGE_COST = 0.5
_TOUCHING = 1e-6


class Stretch(NamedTuple):
    """`probability` is the mean over its windows."""

    start: float
    end: float
    label: int
    probability: float


def with_windows(
    modalities: dict[str, Modality], window: int | str | None, stride: int | str | None
) -> dict[str, Modality]:
    """The model's modalities, cut as they were in training unless the user says otherwise."""
    timed = [name for name, modality in modalities.items() if modality.kind in TIMED_KINDS]
    if not timed:
        raise SettingsError("A timeline needs a model of signals, sound or video.")
    lead = next((name for name in timed if modalities[name].window), timed[0])
    if not (window or modalities[lead].window):
        raise SettingsError(
            "This model was trained on whole recordings. Give their usual length as the window: "
            "`--window 2.5s`, or `window=` in Python."
        )
    if not (window or stride):
        return modalities
    own = modalities[lead]
    lengths = {"window": window or own.window, "stride": stride or (None if window else own.stride)}
    uncut = {
        n: m.model_copy(update={"window": None, "stride": None}) for n, m in modalities.items()
    }
    return uncut | {lead: Modality.parse(own.plain() | lengths)}


def single_windows(spans: np.ndarray, probabilities: np.ndarray) -> Iterator[Stretch]:
    for (start, end), own in zip(spans.tolist(), probabilities, strict=True):
        yield Stretch(start, end, int(own.argmax()), float(own.max()))


def stretches(spans: np.ndarray, probabilities: np.ndarray) -> Iterator[Stretch]:
    """For one recording's windows in order of time. No stretch crosses a gap in the data."""
    starts, ends = spans.T
    stride = np.diff(starts).min(initial=np.inf)
    gaps = np.flatnonzero(starts[1:] > np.maximum(ends[:-1], starts[:-1] + stride) + _TOUCHING) + 1
    cost = CHANGE_COST * max(1, (ends[0] - starts[0]) / stride)
    for rows in np.split(np.arange(len(spans)), gaps):
        own, centres = probabilities[rows], spans[rows].mean(1)
        labels = steadiest_labels(own, cost)
        edges = [starts[rows[0]], *(centres[:-1] + centres[1:]) / 2, ends[rows[-1]]]
        for first, last in pairwise([0, *np.flatnonzero(np.diff(labels)) + 1, len(rows)]):
            label = int(labels[first])
            yield Stretch(edges[first], edges[last], label, float(own[first:last, label].mean()))


def steadiest_labels(probabilities: np.ndarray, cost: float) -> np.ndarray:
    """The labels with the largest sum of probabilities, less `cost` for each change (Viterbi).

    Not of their logarithms, by which one overconfident window would outweigh many.
    """
    totals = np.zeros(probabilities.shape[1])
    changed, best_before = np.zeros(probabilities.shape, bool), np.zeros(len(probabilities), int)
    for window, own in enumerate(probabilities):
        best_before[window] = best = totals.argmax()
        changed[window] = totals < totals[best] - cost
        totals = np.maximum(totals, totals[best] - cost) + own
    labels, label = np.zeros(len(probabilities), int), totals.argmax()
    for window in reversed(range(len(probabilities))):
        labels[window] = label
        label = best_before[window] if changed[window, label] else label
    return labels

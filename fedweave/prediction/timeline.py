"""From the predictions of a recording's windows to stretches of one class each."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fedweave.prediction.answers import NO_CLASS, Answers, commonest
from fedweave_core.errors import SettingsError
from fedweave_core.modality import TIMED_KINDS, Modality
from fedweave_core.protocol.model_spec import Sensor

# What a change of class must gain, in windows that are sure and do not overlap. Going to
# another class and back costs twice this, so one stray window is overruled and two are not.
CHANGE_COST = 0.5
# What a window without a class counts for. Those that span a change of activity often have none,
# and should make no stretch of their own.
NO_CLASS_SHARE = 0.6
_TOUCHING = 1e-6


class Stretch(NamedTuple):
    """`probability` is the mean over its windows, and `familiarity` their median."""

    start: float
    end: float
    label: int
    probability: float
    familiarity: float
    reason: str


def with_windows(
    sensors: Mapping[str, Sensor], window: int | str | None, stride: int | str | None
) -> dict[str, Modality]:
    """The model's modalities, cut as they were in training unless the user says otherwise.

    A model of whole recordings is given windows of their usual length.
    """
    modalities = {name: sensor.modality for name, sensor in sensors.items()}
    timed = [name for name, modality in modalities.items() if modality.kind in TIMED_KINDS]
    if not timed:
        raise SettingsError("Windows need a model of signals, sound or video.")
    lead = max(
        timed, key=lambda name: (bool(modalities[name].window), bool(sensors[name].recordings))
    )
    own, recordings = modalities[lead], sensors[lead].recordings
    if own.window and not (window or stride):
        return modalities
    if not (length := window or own.window or (recordings and recordings.usual_steps)):
        raise SettingsError(
            "This model was trained on whole recordings. Give their usual length as the window: "
            "`--window 2.5s`, or `window=` in Python."
        )
    lengths = {"window": length, "stride": stride or (None if window else own.stride)}
    uncut = {
        n: m.model_copy(update={"window": None, "stride": None}) for n, m in modalities.items()
    }
    return uncut | {lead: Modality.parse(own.plain() | lengths)}


def single_windows(spans: np.ndarray, answers: Answers) -> Iterator[Stretch]:
    columns = (*spans.T, answers.labels, answers.probabilities.max(1), answers.familiarity)
    return map(Stretch, *(column.tolist() for column in columns), answers.reasons)


def stretches(spans: np.ndarray, answers: Answers) -> Iterator[Stretch]:
    """For one recording's windows in order of time. No stretch crosses a gap in the data."""
    starts, ends = spans.T
    stride = np.diff(starts).min(initial=np.inf)
    gaps = np.flatnonzero(starts[1:] > np.maximum(ends[:-1], starts[:-1] + stride) + _TOUCHING) + 1
    cost, shares = change_cost(ends[0] - starts[0], stride), with_no_class(answers)
    for rows in np.split(np.arange(len(spans)), gaps):
        labels, centres = steadiest_labels(shares[rows], cost), spans[rows].mean(1)
        edges = [starts[rows[0]], *(centres[:-1] + centres[1:]) / 2, ends[rows[-1]]]
        for first, last in pairwise([0, *np.flatnonzero(np.diff(labels)) + 1, len(rows)]):
            own, label = answers.select(rows[first:last]), int(labels[first])
            probability = float(shares[rows[first:last], label].mean())
            if label == shares.shape[1] - 1:
                label, probability = NO_CLASS, np.nan
            reason = commonest(own.reasons, last - first)
            yield Stretch(
                edges[first], edges[last], label, probability, own.usual_familiarity(), reason
            )


def with_no_class(answers: Answers) -> np.ndarray:
    """The probabilities, and after them a share for each window that got no class."""
    declined = np.isnan(answers.probabilities[:, :1])
    return np.concatenate([np.fmax(answers.probabilities, 0), NO_CLASS_SHARE * declined], axis=1)


def change_cost(window: float, stride: float) -> float:
    return CHANGE_COST * max(1, window / stride)


def best_totals(totals: np.ndarray, probabilities: np.ndarray, cost: float) -> np.ndarray:
    """One window later: for each label, how far the best path that ends in it is behind."""
    totals = np.maximum(totals, -cost) + probabilities
    return totals - totals.max()


class SteadyLabel:
    """The smoothing without hindsight: a class must gain as much as going there and back costs."""

    def __init__(self, window: float, stride: float) -> None:
        self._cost = 2 * change_cost(window, stride)
        self._totals: np.ndarray | None = None
        self._label = 0

    def after(self, shares: np.ndarray) -> int:
        """`shares` are a row of `with_no_class`."""
        if self._totals is None:
            self._totals, self._label = np.zeros(len(shares)), int(shares.argmax())
            self._totals[np.arange(len(shares)) != self._label] = -self._cost
        self._totals = best_totals(self._totals, shares, self._cost)
        if self._totals[self._label] < -_TOUCHING:
            self._label = int(self._totals.argmax())
        return NO_CLASS if self._label == len(shares) - 1 else self._label


def steadiest_labels(probabilities: np.ndarray, cost: float) -> np.ndarray:
    """The labels with the largest sum of probabilities, less `cost` for each change (Viterbi).

    Not of their logarithms, by which one overconfident window would outweigh many.
    """
    totals = np.zeros(probabilities.shape[1])
    changed, best_before = np.zeros(probabilities.shape, bool), np.zeros(len(probabilities), int)
    for window, own in enumerate(probabilities):
        best_before[window], changed[window] = totals.argmax(), totals < -cost
        totals = best_totals(totals, own, cost)
    labels, label = np.zeros(len(probabilities), int), totals.argmax()
    for window in reversed(range(len(probabilities))):
        labels[window] = label
        label = best_before[window] if changed[window, label] else label
    return labels

"""Cross-validation within one device: by groups where it has several, or else by blocks."""

from collections.abc import Iterator

import numpy as np

from client_app.data.arrays import rows_by_owner
from fedweave_core.modality import window_overlap
from fedweave_core.protocol.model_spec import ModelSpec

FOLDS = 4


def overlap(spec: ModelSpec) -> int:
    """How many later windows of a recording share steps with one window."""
    return window_overlap(sensor.modality for sensor in spec.sensors.values()) - 1


def has_groups_to_spare(labels: np.ndarray, groups: np.ndarray) -> bool:
    """Whether most samples' classes would still be there without the sample's group."""
    groups_of_class = np.bincount(np.unique(np.column_stack([labels, groups]), axis=0)[:, 0])
    return bool((groups_of_class[labels] > 1).mean() >= 0.5)


def folds(
    labels: np.ndarray, groups: np.ndarray, gap: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Masks of the rows to solve from, and of those held out. A group's rows are in order of time.

    Blocks are cut from each class, and the `gap` rows on either side of one are not used.
    """
    by_class, by_group = rows_by_owner(labels), has_groups_to_spare(labels, groups)
    numbers = _group_folds(labels, groups) if by_group else np.zeros(len(labels), int)
    runs = [] if by_group else [r[np.argsort(groups[r], kind="stable")] for r in by_class.values()]
    for rows in runs:
        numbers[rows] = _in_stretches(len(rows))
    for number in np.unique(numbers):
        held = numbers == number
        kept = ~held
        for rows in runs:
            if len(places := np.flatnonzero(held[rows])):
                kept[rows[max(places[0] - gap, 0) : places[-1] + gap + 1]] = False
        if kept.any():
            yield kept, held


def _group_folds(labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Neighbours stay together, since the windows of a data set may each be their own group."""
    _, firsts, places = np.unique(groups, return_index=True, return_inverse=True)
    kinds = labels[firsts]  # a group's class, so that each class is spread over the folds
    kinds[places[labels != kinds[places]]] = -1  # or it has several
    numbers = np.zeros(len(firsts), int)
    for members in rows_by_owner(kinds).values():
        numbers[members] = _in_stretches(len(members))
    return numbers[places]


def _in_stretches(count: int) -> np.ndarray:
    return np.arange(count) * FOLDS // count

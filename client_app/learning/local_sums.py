"""A node's share of the sums that the server's plan asks for."""

import numpy as np

from client_app.data.arrays import SampleArrays
from fedweave_core.protocol.moments import Moments, Part, Plan
from models.linear_start import unit_rows

ROWS_AT_ONCE = 8192


def local_statistics(plan: Plan, training: SampleArrays, modalities: list[str]) -> np.ndarray:
    """The sums over all training samples of this node, as one vector."""
    joint = [modalities.index(name) for name in plan.joint]
    complete = (training.trust[:, joint] == 1).all(1)
    sides = {"complete": complete, "incomplete": ~complete, "all": np.ones_like(complete)}
    vectors = []
    for part in plan.parts:
        trust = training.trust[:, [modalities.index(name) for name in part.modalities]].min(1)
        weights = (trust * sides[part.rows]).astype(np.float64)
        if plan.bounded:  # each device weighs at most 1, however many samples it has
            weights /= np.bincount(training.owners)[training.owners]
        vectors.append(_sum_part(part, training, weights, bounded=plan.bounded).flatten())
    return np.concatenate(vectors)


def _sum_part(part: Part, training: SampleArrays, weights: np.ndarray, *, bounded: bool) -> Moments:
    groups = np.zeros_like(training.labels)
    if part.classes:
        weights = weights * np.isin(training.labels, part.classes)
        groups = np.searchsorted(part.classes, training.labels)

    def moments(rows: np.ndarray) -> Moments:
        features = np.hstack([training.raw[rows, start:stop] for start, stop in part.columns])
        if bounded:
            features = unit_rows(features.astype(np.float64))
        return Moments.of(part, features, groups[rows], weights[rows])

    rows = np.flatnonzero(weights)
    chunks = map(moments, np.array_split(rows, len(rows) // ROWS_AT_ONCE + 1))
    return sum(chunks, start=next(chunks))

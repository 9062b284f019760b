"""Sums over a node's training samples, for the fleet's start or for its own."""

import numpy as np

from client_app.data.arrays import SampleArrays, rows_by_owner
from client_app.data.gaps import without_gaps
from client_app.data.outliers import tamed
from client_app.learning.veil import lent_rows
from fedweave_core.protocol.messages.census import LARGEST_FEATURE
from fedweave_core.protocol.model_spec import ModelSpec
from fedweave_core.protocol.moments import Moments, Part, Plan
from fedweave_core.protocol.policy import CLIP_DEVIATIONS

ROWS_AT_ONCE = 8192
FEWEST_CELLS = 3


def scale_sums(
    values: np.ndarray, owners: np.ndarray, weights: np.ndarray, least: int = 1
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each feature's weight, sum and sum of squares, over devices with `least` samples."""
    counts, sums, squares = np.zeros((3, values.shape[1]))
    for rows in rows_by_owner(owners).values():
        if len(rows) >= least:
            own = tamed(without_gaps(values[rows])).clip(-LARGEST_FEATURE, LARGEST_FEATURE)
            if (gaps := np.isnan(values[rows])).any():
                # A column that is nearly empty in the fleet would show its few cells in the total.
                gaps |= (~gaps).sum(0) < min(least, FEWEST_CELLS)
                own[gaps] = 0
                counts += weights[rows] @ ~gaps
            else:
                counts += weights[rows].sum()
            sums += np.einsum("i,ij->j", weights[rows], own)
            squares += np.einsum("i,ij,ij->j", weights[rows], own, own)
    return counts, sums, squares


def part_weights(plan: Plan, part: Part, training: SampleArrays, spec: ModelSpec) -> np.ndarray:
    """A completed modality counts by its trust, and only in the part for completed samples."""
    complete = (training.trust[:, spec.places_of(plan.joint)] == 1).all(1)
    lent = lent_rows(training, complete, plan.lending) if plan.lending else np.zeros_like(complete)
    trust = training.trust[:, spec.places_of(part.modalities)].min(1).astype(np.float64)
    real = trust == 1
    rows = {
        "all": real,
        "complete": complete & ~lent,
        "incomplete": real & (~complete | (lent & part.borrows)),
        "completed": ~real | part.borrows,
    }
    return trust * rows[part.rows] * np.isin(training.labels, part.classes)


def standard_sums(
    part: Part, training: SampleArrays, weights: np.ndarray, mean: np.ndarray, factor: np.ndarray
) -> Moments:
    """Of features that are standardised, and clipped so that no sample can outweigh the rest."""
    mean, factor = mean[part.indices].astype(np.float64), factor[part.indices]
    groups = np.searchsorted(part.classes, training.labels)

    def moments(rows: np.ndarray) -> Moments:
        features = np.hstack([training.raw[rows, start:stop] for start, stop in part.columns])
        standard = np.clip((features - mean) * factor, -CLIP_DEVIATIONS, CLIP_DEVIATIONS)
        return Moments.of(part, standard, groups[rows], weights[rows])

    rows = np.flatnonzero(weights)
    chunks = map(moments, np.array_split(rows, len(rows) // ROWS_AT_ONCE + 1))
    return sum(chunks, start=next(chunks))

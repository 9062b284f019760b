"""The empty cells of a wide table are NaN among a node's features."""

from collections.abc import Mapping

import numpy as np

from client_app.data.arrays import rows_by_owner
from fedweave_core.features import LabelledFeatures, column_means
from fedweave_core.samples import Split


def without_gaps(values: np.ndarray) -> np.ndarray:
    """Each gap takes one of its column's values, in turn, so that the column keeps its spread."""
    if not (gaps := np.isnan(values)).any():
        return values
    filled_first = np.argsort(gaps, axis=0, kind="stable")
    turns = np.arange(len(values))[:, None] % np.maximum((~gaps).sum(0), 1)
    others = np.take_along_axis(values, np.take_along_axis(filled_first, turns, 0), 0)
    return np.nan_to_num(np.where(gaps, others, values))


def own_means(splits: Mapping[Split, LabelledFeatures]) -> dict[str, dict[int, np.ndarray]]:
    """Of each device's training rows. One that has none makes do with the rows that it has."""
    means: dict[str, dict[int, np.ndarray]] = {}
    for name in splits["train"].features.values:
        if any(np.isnan(own.features.values[name]).any() for own in splits.values()):
            means[name] = {}
            for samples in (splits["test"], splits["val"], splits["train"]):
                present = samples.features.present[name]
                values = samples.features.values[name][present]
                for owner, rows in rows_by_owner(samples.owners[present]).items():
                    means[name][owner] = np.nan_to_num(column_means(values[rows]))
    return means

"""The empty cells of a wide table are NaN among a node's features."""

import numpy as np


def without_gaps(values: np.ndarray) -> np.ndarray:
    """Each gap takes one of its column's values, in turn, so that the column keeps its spread."""
    if not (gaps := np.isnan(values)).any():
        return values
    filled_first = np.argsort(gaps, axis=0, kind="stable")
    turns = np.arange(len(values))[:, None] % np.maximum((~gaps).sum(0), 1)
    others = np.take_along_axis(values, np.take_along_axis(filled_first, turns, 0), 0)
    return np.nan_to_num(np.where(gaps, others, values))

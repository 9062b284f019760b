"""The door: what a reply must look like, and how much one real device may weigh."""

from collections.abc import Mapping, Sequence
from statistics import median_low

import numpy as np

from fedweave_core.metrics import Score, mean_score, score
from fedweave_core.protocol.model_spec import MAX_SAMPLES
from fedweave_core.protocol.packet import Packet

INFLUENCE_LIMIT = 2.0  # times the cohort's median, for both update length and sample count


def checked_array(reply: Packet, name: str, shape: tuple[int, ...], ceiling: float) -> np.ndarray:
    """An array of counts, scores or losses: of this shape, and between 0 and `ceiling`."""
    if name not in reply.arrays or reply.arrays[name].shape != shape:
        raise ValueError(f"its {name} are missing or have the wrong shape")
    array = reply.arrays[name]
    if not ((array >= 0) & (array <= ceiling)).all():
        raise ValueError(f"its {name} hold NaN or impossible values")
    return array


def read_scores(reply: Packet, count: int, classes: int, *, simulated: bool) -> np.ndarray:
    """`count` tallies from a simulated node, or `count` scores from a real one."""
    if simulated:
        return checked_array(reply, "tallies", (count, 3, classes), MAX_SAMPLES)
    scores = checked_array(reply, "scores", (count, 3), MAX_SAMPLES)
    if (scores[:, 1:] > 1).any():
        raise ValueError("its scores are above 1")
    return scores


def pool_scores(replies: Mapping[int, np.ndarray], index: int) -> Score:
    """The fleet's score for entry `index` of what `read_scores` returned."""
    entries = [scores[index] for scores in replies.values()]
    if entries and entries[0].ndim == 2:
        return score(np.sum(entries, axis=0))
    return mean_score([Score(*entry) for entry in entries])


def capped(values: Sequence[float]) -> np.ndarray:
    """The values, with none above a multiple of the median of those above zero."""
    usual = median_low([value for value in values if value > 0] or [0])
    return np.minimum(values, INFLUENCE_LIMIT * usual)


def shortened(start: np.ndarray, update: np.ndarray, length: float, limit: float) -> np.ndarray:
    """The update, moved back towards `start` until it is within `limit`."""
    return update if length <= limit else start + (update - start) * np.float32(limit / length)

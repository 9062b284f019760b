"""How much one real device may weigh."""

from collections.abc import Sequence
from statistics import median_low

import numpy as np

INFLUENCE_LIMIT = 2.0  # times the cohort's median, for both update length and sample count


def capped(values: Sequence[float]) -> np.ndarray:
    """The values, with none above a multiple of the median of those above zero."""
    usual = median_low([value for value in values if value > 0] or [0])
    return np.minimum(values, INFLUENCE_LIMIT * usual)


def shortened(start: np.ndarray, update: np.ndarray, length: float, limit: float) -> np.ndarray:
    """The update, moved back towards `start` until it is within `limit`."""
    return update if length <= limit else start + (update - start) * np.float32(limit / length)

"""Feature values far outside all that a device otherwise has, such as a logger's 4294967295."""

import numpy as np

from fedweave_core.progress import log

FAULTY = 1e4  # times a feature's usual size. Up to half of a device's samples may be so far out.
TAMED = 20.0  # times the distance from the median that nine in ten samples stay within

_UNUSUAL_SHARE = 0.1
_ENOUGH_ROWS = 512
_NAMED = 10


def tamed(values: np.ndarray) -> np.ndarray:
    """One device's rows as they count when the fleet's scale is measured.

    Faults do not count. What is merely rare, such as a fall, counts but cannot dominate.
    """
    if len(values) < 3:
        return values.astype(np.float64)
    median, faulty = _faults(values)
    values = np.where(faulty, median, values)
    rows = _sorted_sample(values)
    unusual = max(1, int(_UNUSUAL_SHARE * len(rows)))
    spread = np.maximum(rows[-1 - unusual] - median, median - rows[unusual])
    varies = spread > 0
    reach = TAMED * np.where(varies, spread, np.median(spread[varies]) if varies.any() else np.inf)
    return np.clip(values, median - reach, median + reach)


def name_faulty_rows(modality: str, values: np.ndarray, sources: np.ndarray) -> None:
    """Warn in the node's own log. `sources` are the samples' rows in the manifest."""
    if len(rows := np.unique(sources[_faults(values)[1].any(1)])):
        log.warning(
            "'%s' has values far outside all others in sample%s %s%s. They are clipped; check "
            "those recordings.",
            modality,
            "s" * (len(rows) > 1),
            ", ".join(str(row + 1) for row in rows[:_NAMED]),
            f" and {len(rows) - _NAMED} more" * (len(rows) > _NAMED),
        )


def _faults(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's median, and which values are faults. A mostly constant feature has none."""
    rows = _sorted_sample(values)
    median = rows[middle := (len(rows) - 1) // 2]
    deviation = np.partition(abs(rows - median), middle, axis=0)[middle]
    size = np.maximum(np.maximum(deviation, abs(median)), np.median(deviation))
    reach = np.where(deviation > 0, FAULTY * size, np.inf)
    return median, (values > median + reach) | (values < median - reach)


def _sorted_sample(values: np.ndarray) -> np.ndarray:
    return np.sort(values[:: len(values) // _ENOUGH_ROWS + 1], axis=0).astype(np.float64)

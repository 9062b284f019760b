"""Feature values far outside all that a device otherwise has, such as a logger's 4294967295."""

import numpy as np

from fedweave_core.progress import log

TAMED = 20.0  # spreads; a value further out counts as this far when the fleet's scale is measured
WILD = 1000.0  # spreads; a value further out is a fault, and its sample is named

_UNUSUAL_SHARE = 0.1
_ENOUGH_ROWS = 512
_NAMED = 10


def tamed(values: np.ndarray) -> np.ndarray:
    """One device's rows, with no value further than `TAMED` spreads from its median."""
    median, spread = _usual(values)
    values = np.where(abs(values - median) > WILD * spread, median, values)
    return np.clip(values, median - TAMED * spread, median + TAMED * spread)


def name_wild_rows(modality: str, values: np.ndarray, sources: np.ndarray) -> None:
    """Warn, in the node's own log, of samples that are surely faults."""
    median, spread = _usual(values)
    spread = np.maximum(spread, np.median(spread))  # a feature that is mostly zero is no fault
    wild = ((values > median + WILD * spread) | (values < median - WILD * spread)).any(1)
    if len(rows := np.unique(sources[wild])):
        log.warning(
            "'%s' has values far outside all others in sample%s %s%s. They are clipped; check "
            "those recordings.",
            modality,
            "s" * (len(rows) > 1),
            ", ".join(str(row + 1) for row in rows[:_NAMED]),
            f" and {len(rows) - _NAMED} more" * (len(rows) > _NAMED),
        )


def _usual(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's median, and the distance from it that nine in ten rows stay within."""
    rows = np.sort(values[:: len(values) // _ENOUGH_ROWS + 1], axis=0).astype(np.float64)
    median = rows[(len(rows) - 1) // 2]
    if len(rows) < 3:
        return median, np.full_like(median, np.inf)
    unusual = max(1, int(_UNUSUAL_SHARE * len(rows)))
    spread = np.maximum(rows[-1 - unusual] - median, median - rows[unusual])
    varies = spread > 0
    return median, np.where(varies, spread, np.median(spread[varies]) if varies.any() else np.inf)

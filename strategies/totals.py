"""What a strategy needs to know of its clients when it may not see any one of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

_FOLDED = 2 / np.pi  # (E|x|)² over E[x²], for normal x around zero


@dataclass(frozen=True)
class Total:
    """One section of the weights after training, averaged over some clients."""

    where: slice
    mean: np.ndarray
    variance: np.ndarray | None  # among those clients; None for one client, or if it is unknown
    samples: Mapping[int, float]  # of each client, by node id


def sections(layout: Mapping[str, slice], size: int) -> list[tuple[str, slice]]:
    """The flat weights in pieces: each modality's own, and under "" those that all share."""
    pieces, end = [], 0
    for modality, where in sorted(layout.items(), key=lambda item: item[1].start):
        pieces += [("", slice(end, where.start)), (modality, where)]
        end = where.stop
    pieces.append(("", slice(end, size)))
    return [(modality, where) for modality, where in pieces if where.stop > where.start]


def mean_step(
    model: np.ndarray, totals: Sequence[Total], weights: Sequence[float], floor: float
) -> np.ndarray:
    """The weighted mean change, scaled down, at most to `floor`, where clients disagree.

    Agreement is |mean change| / mean |change|. Within a total, the variance estimates the latter.
    """
    step = np.zeros_like(model)
    by_section: dict[tuple[int, int], list[tuple[Total, float]]] = {}
    for total, weight in zip(totals, weights, strict=True):
        if weight:
            by_section.setdefault((total.where.start, total.where.stop), []).append((total, weight))
    for (first, last), members in by_section.items():
        mean, whole = step[first:last], sum(weight for _, weight in members)
        spread = np.zeros_like(mean)
        for total, weight in members:
            change, share = total.mean - model[first:last], float(weight / whole)
            mean += share * change
            if floor < 1 and total.variance is None:
                spread += share * np.abs(change)
            elif floor < 1 and total.variance is not None:
                spread += share * np.sqrt(change**2 + _FOLDED * total.variance)
        if floor < 1:
            mean *= np.maximum(np.abs(mean) / (spread + np.finfo(spread.dtype).tiny), floor)
    return step

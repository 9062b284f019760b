"""95% intervals over groups. The windows of one person are not independent samples.

A share gets the interval of Korn and Graubard (1998): Clopper and Pearson's, for as many
independent samples as would vary as much as the groups do.
"""

import math
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
import scipy  # which loads `special` on first use; a device takes moments only

Interval = list[float]  # its two ends, as JSON has them

# With fewer, an interval over devices says little, and one over their recordings says more.
DEVICES_FOR_AN_INTERVAL = 5

_UPPER = 0.975
_Z = 1.959964
# A few groups may agree by luck, so their spread is taken with that of one imagined group more,
# in which samples are correlated by this much.
_DOUBT = 0.1


class Moments(NamedTuple):
    """Sums over groups of their size n and their total x. Those of separate groups add.

    A sample counts 1 for a hit, or -1, 0 or 1 for the difference between two predictions.
    """

    groups: float
    n: float
    x: float
    nonzero: float  # samples
    nn: float
    nx: float
    xx: float

    @classmethod
    def of_groups(cls, n: np.ndarray, x: np.ndarray, nonzero: np.ndarray) -> Self:
        return cls(*_terms(n, x, nonzero).sum(0).tolist())

    @classmethod
    def of_samples(cls, values: np.ndarray, groups: np.ndarray) -> Self:
        return cls(*moments_by_owner(values, groups, np.zeros(len(values), int), 1)[0].tolist())

    @property
    def mean(self) -> float:
        return self.x / self.n

    def joined(self, pieces: float) -> Self:
        """Where each true group was counted as so many equal ones, on as many devices."""
        squares = {name: pieces * getattr(self, name) for name in ("nn", "nx", "xx")}
        return self._replace(groups=max(self.groups / pieces, min(self.groups, 1)), **squares)


def moments_by_owner(
    values: np.ndarray, groups: np.ndarray, owners: np.ndarray, count: int
) -> np.ndarray:
    """A row of `Moments` for each of `count` owners. A group with two owners counts as two."""
    keys, members = np.unique(groups.astype(np.int64) * count + owners, return_inverse=True)
    sums = (np.bincount(members, own, len(keys)) for own in (None, values, values != 0))
    moments = np.zeros((count, len(Moments._fields)))
    np.add.at(moments, keys % count, _terms(*sums))
    return moments


def can_be_moments(rows: np.ndarray) -> bool:
    """Whether samples can have given these `Moments`, which lie along the last axis."""
    groups, n, x, nonzero, nn, nx, xx = np.moveaxis(rows, -1, 0)
    chains = [(0, abs(x), nonzero, n, nn, n * n), (n > 0, groups, n), (abs(nx), nn), (0, xx, nn)]
    return all(np.all(low <= high) for chain in chains for low, high in pairwise(chain))


def share_interval(hits: Moments) -> Interval | None:
    """For an accuracy. None with fewer than two groups."""
    return _clopper_pearson(hits.mean, _effective_samples(hits)) if hits.groups > 1 else None


def macro_f1_interval(confusion: np.ndarray, hits: Moments) -> Interval | None:
    """By the delta method, widened by as much as the groups widen the accuracy's."""
    if hits.groups < 2:
        return None
    true = confusion.sum(1)
    weights = (true > 0) / np.maximum(true + confusion.sum(0), 1) / (true > 0).sum()
    parts = 2 * confusion.diagonal() * weights  # of the macro-F1, by class
    slopes = parts / np.maximum(true + confusion.sum(0), 1)
    rows, columns = confusion.nonzero()
    influence = 2 * weights[rows] * (rows == columns) - slopes[rows] - slopes[columns]
    value, variance = float(parts.sum()), float(confusion[rows, columns] @ influence**2)
    # A class with three samples, all of them right, shows no variance and is still uncertain.
    balanced = (true > 0).sum() ** 2 / (1 / true[true > 0]).sum()
    samples = min(value * (1 - value) / variance if variance > 1e-18 else math.inf, balanced)
    return _clopper_pearson(value, samples * _effective_samples(hits) / hits.n)


def gain_interval(gains: Moments) -> Interval | None:
    """For the difference between two accuracies on the same samples. None with one group."""
    if gains.groups < 2:
        return None
    # One disagreement more, as in Agresti and Min (2005): none so far does not mean none ever.
    of_sample = (gains.nonzero + 1) / gains.n - gains.mean**2
    reach = _t(gains) * math.sqrt(_variance(gains, of_sample))
    return _around(gains.mean, reach)


def mean_gain_interval(
    gains: np.ndarray, samples: np.ndarray, weights: np.ndarray, *, shared: bool
) -> Interval | None:
    """For the weighted mean of differences in accuracy, each on so many `samples`.

    Differences that agree exactly still have their samples' noise, all the same if `shared`.
    """
    if (count := len(gains)) < 2:
        return None
    weights = weights / weights.sum()
    mean = float(weights @ gains)
    spread = weights**2 @ (gains - mean) ** 2 * count / (count - 1)
    noise = (weights if shared else weights**2) @ ((abs(gains) - gains**2 + 1 / samples) / samples)
    return _around(
        mean, float(scipy.special.stdtrit(count - 1, _UPPER)) * math.sqrt(max(spread, noise))
    )


def _around(gain: float, reach: float) -> Interval:
    return [max(-1.0, gain - reach), min(1.0, gain + reach)]


def _terms(n: np.ndarray, x: np.ndarray, nonzero: np.ndarray) -> np.ndarray:
    n = n.astype(float)
    return np.column_stack([n > 0, n, x, nonzero, n * n, n * x, x * x])


def _t(moments: Moments) -> float:
    return float(scipy.special.stdtrit(moments.groups - 1, _UPPER))


def _variance(m: Moments, of_sample: float) -> float:
    """Of the mean. It is never less than that of independent samples."""
    residuals = m.xx - 2 * m.mean * m.nx + m.mean**2 * m.nn
    imagined = of_sample * _DOUBT * (m.nn - m.n) / m.groups
    return max((residuals + imagined) / m.n**2 * m.groups / (m.groups - 1), of_sample / m.n)


def _effective_samples(hits: Moments) -> float:
    share = min(max(hits.x, 0.5), hits.n - 0.5) / hits.n
    of_sample = share * (1 - share)
    # However alike its samples are, a group is worth one.
    least = hits.n**2 / hits.nn
    return max(least, of_sample / _variance(hits, of_sample) * (_Z / _t(hits)) ** 2)


def _clopper_pearson(share: float, samples: float) -> Interval:
    hits, misses = share * samples, max(0.0, 1 - share) * samples
    low = scipy.special.betaincinv(hits, misses + 1, 1 - _UPPER) if hits > 1e-9 else 0.0
    high = scipy.special.betaincinv(hits + 1, misses, _UPPER) if misses > 1e-9 else 1.0
    return [float(low), float(high)]

"""How like the training samples a sample is. `docs/methods.md` has the reasoning.

The *excess* finds a faulty sensor: how far its features lie outside every class's range. The
*distance* finds an unknown class: Mahalanobis to the nearest class mean.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fedweave_core.protocol.familiar import EDGES, Familiar
from fedweave_core.protocol.model_spec import ModelSpec
from fedweave_core.protocol.moments import Moments

MARGIN = 3.0  # standard deviations beyond the classes' means, at which the excess begins
MOST_EXCESS = 12.0  # of one feature
DIRECTIONS = 64
SAMPLES_PER_DIRECTION = 5  # with fewer, the directions would be those of single samples
RIDGE = 0.3  # added to a standardised feature's variance within a class
LEAST_LIMITS = np.array([0.18, 8.0])  # the distance's in those of a usual training sample
HEADROOM = np.array([2.5, 3.0])  # over the fleet's own samples
OWN_HEADROOM = np.array([1.25, 1.25])  # over one device's
TAIL = 0.01  # the share of those that may lie beyond
STRAY = 1.5  # samples that may do so, however few there are

_SAMPLES_AT_ONCE = 256  # keeps them in the processor's cache


class Judgement(NamedTuple):
    """`familiarity` is under 0.5 for a sample that gets no class, and NaN if nothing tells."""

    familiarity: np.ndarray  # per sample
    faulty: np.ndarray  # samples by modalities
    far: np.ndarray  # per sample: whether its sound sensors are unlike every class

    def overruled(self) -> "Judgement":
        return self._replace(faulty=np.zeros_like(self.faulty), far=np.zeros_like(self.far))


def judge(
    sensors: Mapping[str, Familiar], spec: ModelSpec, raw: np.ndarray, present: np.ndarray
) -> Judgement:
    """A sample's distance is the mean of its sensors', all from one class.

    A faulty sensor counts as lying at the limit, so that the sound ones decide.
    """
    excess, total = np.zeros(present.shape), np.zeros((len(raw), len(spec.classes)), np.float32)
    judged, known = np.zeros(len(raw)), np.zeros(len(spec.classes), bool)
    for index, (name, columns) in enumerate(spec.columns.items()):
        if own := sensors.get(name):
            has, known = present[:, index], known | own.known
            beyond, distances = measure(own, raw[:, columns])
            distances[beyond > 1] = 1
            excess[:, index], judged = np.where(has, beyond, 0), judged + has
            np.add(total, distances, out=total, where=has[:, None])
    faulty = excess > 1
    farness = total[:, known].min(1) if known.any() else np.minimum(excess, 1).sum(1)
    farness = farness / np.where(judged, judged, np.nan)
    far = farness > 1
    if faulty.any():
        all_faulty = faulty.any(1) & (faulty == present).all(1)
        farness[all_faulty] = excess[all_faulty].max(1)
    return Judgement(1 / (1 + farness), faulty, far)


def measure(own: Familiar, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each sample's excess, and its distance from each class, both in units of their limits."""
    with np.errstate(over="ignore"):
        scaled = (features - own.mean) * own.factor
    beyond = np.maximum(scaled - own.high, own.low - scaled) - MARGIN
    # A feature that hardly varied in training, as a corner's pixel, must not outweigh all others.
    if (beyond > MOST_EXCESS).any():
        scaled = scaled.clip(own.low - MARGIN - MOST_EXCESS, own.high + MARGIN + MOST_EXCESS)
        beyond = beyond.clip(max=MOST_EXCESS)
    excess = _squares(np.maximum(beyond, 0, out=beyond)) / (beyond.shape[1] * own.limits[0])

    scaled -= own.centre
    along, between, rest = scaled @ own.directions, scaled @ own.axes, own.precisions[-1]
    whole = rest * _squares(scaled) + np.square(along) @ (own.precisions[:-1] - rest)
    length = _squares(between)[:, None]
    on_axes = np.maximum(length - 2 * between @ own.places.T + _squares(own.places), 0)
    distances = np.sqrt(on_axes) * np.sqrt(on_axes + np.maximum(whole[:, None] - length, 0))
    if 0 < np.count_nonzero(own.known) < len(own.known):  # another sensor may know such a class
        distances[:, ~own.known] = distances[:, own.known].min(1, keepdims=True)
    return excess, distances / own.limits[1]


def describe(
    mean: np.ndarray, factor: np.ndarray, blocks: Sequence[Moments], classes: int
) -> Familiar:
    """From a sensor's scaling and the totals of its blocks of columns, with the least limits.

    Without totals, there is only the excess.
    """
    nothing, zeros = np.zeros((len(mean), 0)), np.zeros(len(mean))
    fields = {"low": zeros, "high": zeros, "centre": zeros, "directions": nothing, "axes": nothing}
    fields |= {"precisions": np.ones(1), "places": np.zeros((classes, 0)), "limits": LEAST_LIMITS}
    known = blocks[0].counts > 0 if blocks else np.zeros(classes, bool)
    if blocks:
        fields = _geometry(mean, factor, blocks, known)
    arrays = {name: array.astype(np.float32) for name, array in fields.items()}
    return Familiar(mean=mean, factor=factor, known=known, **arrays)


def histograms(own: Familiar, features: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The samples' weight between the `EDGES`, by excess and then by distance."""
    counts = np.zeros((2, len(EDGES) + 1))
    counted = np.flatnonzero(weights)
    for rows in np.array_split(counted, len(counted) // _SAMPLES_AT_ONCE + 1):
        excess, distances = measure(own, features[rows])
        for row, values in zip(counts, (excess, distances.min(1)), strict=True):
            row += np.bincount(np.searchsorted(EDGES, values), weights[rows], len(row))
    return counts


def calibrated(own: Familiar, counts: np.ndarray) -> Familiar:
    """With limits that the fleet's own samples keep, whose `histograms` add up to `counts`.

    Samples that are too few to show the `TAIL` get limits that are so much wider.
    """
    widening = max(STRAY / (TAIL * max(counts[0].sum(), 1)), 1)
    limits = (widening * _kept_limits(own, counts, HEADROOM)).astype(np.float32)
    return own.model_copy(update={"limits": limits})


def _kept_limits(own: Familiar, counts: np.ndarray, headroom: np.ndarray) -> np.ndarray:
    beyond = counts.sum(1, keepdims=True) - counts.cumsum(1)
    bins = (beyond > np.maximum(TAIL * counts.sum(1, keepdims=True), STRAY)).sum(1)
    factors = np.maximum(headroom * EDGES[bins.clip(max=len(EDGES) - 1)], 1)
    return (own.limits * factors).astype(np.float32)


def own_limits(
    sensors: Mapping[str, Familiar], spec: ModelSpec, raw: np.ndarray, present: np.ndarray
) -> dict[str, list[float]]:
    """Limits that one device's samples keep too, however unlike the fleet's they are."""
    limits = {}
    for name, own in sensors.items():
        weights = present[:, spec.modalities.index(name)].astype(float)
        counts = histograms(own, raw[:, spec.columns[name]], weights)
        limits[name] = _kept_limits(own, counts, OWN_HEADROOM).tolist()
    return limits


def with_limits(
    sensors: Mapping[str, Familiar], limits: Mapping[str, list[float]]
) -> dict[str, Familiar]:
    return {
        name: own.model_copy(update={"limits": np.array(limits.get(name, own.limits), np.float32)})
        for name, own in sensors.items()
    }


def _geometry(
    mean: np.ndarray, factor: np.ndarray, blocks: Sequence[Moments], known: np.ndarray
) -> dict[str, np.ndarray]:
    counts, factor = blocks[0].counts, factor.astype(np.float64)
    means = np.hstack([block.sums for block in blocks]) / np.where(known, counts, 1)[:, None]
    means = np.where(known[:, None], (means - mean) * factor, 0)
    edges = np.cumsum([block.sums.shape[1] for block in blocks])[:-1]
    covariances = [
        _within(*own, known) for own in zip(blocks, np.split(factor, edges), strict=True)
    ]

    def varied(vectors: np.ndarray) -> np.ndarray:
        return np.vstack(
            [c @ v for c, v in zip(covariances, np.split(vectors, edges), strict=True)]
        )

    # Subspace iteration: the leading directions cost far less than all of them.
    count = min(DIRECTIONS, len(mean), round(counts.sum()) // SAMPLES_PER_DIRECTION)
    basis = np.random.default_rng(0).standard_normal((len(mean), count))
    for _ in range(4):
        basis = np.linalg.qr(varied(basis))[0]
    variances, turn = np.linalg.eigh(basis.T @ varied(basis))
    directions, others = basis @ turn, len(mean) - len(variances)
    rest = (sum(map(np.trace, covariances)) - variances.sum()) / max(others, 1)
    variances = np.append(variances, rest).clip(0)
    precisions = 1 / (variances + RIDGE)

    def whitened(vectors: np.ndarray) -> np.ndarray:
        roots = np.sqrt(precisions)
        return (
            roots[-1] * vectors + (vectors @ directions * (roots[:-1] - roots[-1])) @ directions.T
        )

    centre = means[known].mean(0)
    offsets = whitened(np.where(known[:, None], means - centre, 0))
    span = np.linalg.svd(offsets, full_matrices=False)[2][: known.sum() - 1]
    axes = whitened(span).T
    # Features that never vary within a class must not make every distance a large one.
    usual_whole = max(np.append(np.ones(len(turn)), others) @ (variances * precisions), 1)
    usual_on_axes = max(np.einsum("dj,dj->", axes, varied(axes)), 0.1)
    return {
        "low": means[known].min(0),
        "high": means[known].max(0),
        "centre": centre,
        "directions": directions,
        "precisions": precisions,
        "axes": axes,
        "places": offsets @ span.T,
        "limits": LEAST_LIMITS * [1, np.sqrt(usual_whole * usual_on_axes)],
    }


def _within(moments: Moments, factor: np.ndarray, known: np.ndarray) -> np.ndarray:
    """The covariance of standardised features within a class."""
    sums = moments.sums[known]
    scatter = moments.products - sums.T @ (sums / moments.counts[known, None])
    return scatter * np.outer(factor, factor / moments.counts.sum())


def _squares(rows: np.ndarray) -> np.ndarray:
    return (rows[:, None] @ rows[..., None])[:, 0, 0]

"""Linear classifiers solved from the fleet's sums, as if all samples were in one place."""

from collections.abc import Iterator, Sequence

import numpy as np

from fedweave_core.protocol.moments import Moments, Parts, mean_and_scale
from models.linear_start import LinearClassifier

PENALTIES = (0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0)


def pooled(parts: Parts, columns: np.ndarray, classes: int) -> Moments | None:
    """The class-wise sums of the parts that cover `columns`; None for under two classes."""
    total = None
    for part, moments in parts:
        if part.classes and np.isin(columns, part.indices).all():
            places = np.searchsorted(part.indices, columns)
            counts, sums = np.zeros(classes), np.zeros((classes, len(columns)))
            counts[part.classes], sums[part.classes] = moments.counts, moments.sums[:, places]
            products = moments.products
            if len(places) < len(products):
                products = products[places][:, places]
            piece = Moments(counts, sums, products)
            total = piece if total is None else total + piece
    return total if total is not None and np.count_nonzero(total.counts) > 1 else None


def solve(
    moments: Moments, centre: np.ndarray, penalties: Sequence[float] = PENALTIES
) -> Iterator[tuple[LinearClassifier, LinearClassifier]]:
    """For each penalty: the ridge classifier on standardised features, and the discriminant.

    The ridge minimises mean squared error + penalty * squared weights, against one-hot labels.
    The linear discriminant has the same sums and penalty, and differs by a classes-by-classes
    factor. A class without samples lies at the overall mean. A penalty that does not outweigh
    the errors in the sums is passed over.
    """
    from scipy.linalg import cho_factor, cho_solve

    count = moments.counts.sum()
    shares = moments.counts / count
    mean, scale = mean_and_scale(count, moments.sums.sum(0), moments.squares)
    correlations = moments.products / count
    correlations -= np.outer(mean, mean)
    correlations *= scale
    correlations *= scale[:, None]
    class_means = (moments.sums - np.outer(moments.counts, mean)) * scale
    class_means /= np.maximum(moments.counts, 1e-12)[:, None]

    def on_raw_features(weights: np.ndarray, bias: np.ndarray) -> LinearClassifier:
        weights = weights * scale[:, None]
        bias = bias + (centre - mean) @ weights
        return LinearClassifier(weights.astype(np.float32), bias.astype(np.float32))

    for penalty in penalties:
        system = correlations.copy()
        system.flat[:: len(system) + 1] += penalty
        try:
            factor = cho_factor(system.T, overwrite_a=True, check_finite=False)
        except np.linalg.LinAlgError:
            continue
        solved = cho_solve(factor, class_means.T, check_finite=False)
        between = np.eye(len(shares)) - shares[:, None] * (class_means @ solved)
        discriminant = solved @ np.linalg.inv(between)
        yield (
            on_raw_features(solved * shares, shares),
            on_raw_features(discriminant, -np.einsum("kd,dk->k", class_means, discriminant) / 2),
        )

"""The sums that devices contribute: enough for the closed-form start."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from fedweave_core.protocol.record import Record
from fedweave_core.samples import Split

MIN_VARIANCE = 1e-3  # of a standardised feature; below it, the sum's rounding would show

Order = Literal["means", "variances", "covariances"]


class Part(Record):
    """One set of sums. No feature value of any sample is in two parts."""

    modalities: list[str]
    columns: list[tuple[int, int]]  # ranges of the model's columns
    # Which samples: by whether they have all the plan's `joint` modalities; or the filled-in ones.
    rows: Literal["complete", "incomplete", "all", "completed"] = "all"
    classes: list[int]  # the classes that are summed; if none, all samples as one group
    order: Order = "covariances"  # only stored totals are of the others
    # Whether it also takes the complete samples that devices lend or, if it is the part for
    # completed samples, the real ones.
    borrows: bool = False

    @property
    def indices(self) -> np.ndarray:
        return np.concatenate([np.arange(*bounds) for bounds in self.columns])

    @property
    def sizes(self) -> tuple[int, int, int]:
        """How many counts, sums and products it holds."""
        groups = len(self.classes) or 1
        width = sum(stop - start for start, stop in self.columns)
        products = {"means": 0, "variances": width, "covariances": width * (width + 1) // 2}
        return groups, groups * width, products[self.order]

    @property
    def length(self) -> int:
        return sum(self.sizes)


class Plan(Record):
    """Which sums the server asks for."""

    parts: list[Part]
    joint: list[str]
    split: Split = "train"
    # The share of complete samples that devices keep out of the joint part. They cover, in the
    # parts that borrow them, for a device that is alone in having incomplete samples.
    lending: float = 0.0

    @property
    def length(self) -> int:
        return sum(part.length for part in self.parts)

    def read(self, vector: np.ndarray) -> "Parts":
        """Read the totals of all parts from one vector."""
        pieces = np.split(vector, np.cumsum([part.length for part in self.parts]))
        return [(p, Moments.unflatten(p, v)) for p, v in zip(self.parts, pieces[:-1], strict=True)]


@dataclass(frozen=True)
class Moments:
    """Raw sums over samples, in float64."""

    counts: np.ndarray  # per group
    sums: np.ndarray  # groups by features
    products: np.ndarray  # features by features, its diagonal alone, or empty

    @classmethod
    def of(cls, part: Part, features: np.ndarray, groups: np.ndarray, weights: np.ndarray) -> Self:
        """Sum weighted samples. `groups` indexes the part's classes."""
        membership = np.zeros((part.sizes[0], len(features)))
        membership[groups, np.arange(len(features))] = weights
        sums = membership @ features
        features = features * np.sqrt(weights, dtype=np.float64)[:, None]  # frees the argument
        products = features.T @ features if part.order == "covariances" else np.zeros(0)
        return cls(membership.sum(axis=1), sums, products)

    def __add__(self, other: "Moments") -> "Moments":
        return Moments(
            self.counts + other.counts, self.sums + other.sums, self.products + other.products
        )

    def __mul__(self, weight: float) -> "Moments":
        return Moments(self.counts * weight, self.sums * weight, self.products * weight)

    @property
    def squares(self) -> np.ndarray:
        return self.products.diagonal() if self.products.ndim == 2 else self.products

    def in_raw_units(self, part: Part, mean: np.ndarray, factor: np.ndarray) -> "Moments":
        """From sums of `(features - mean) * factor`. What hardly varies here becomes constant."""
        count, mean, factor = self.counts.sum(), mean[part.indices], factor[part.indices]
        average = self.sums.sum(0) / max(count, 1e-12)
        unit = np.divide(1, factor, np.zeros(len(factor)), where=factor > 0, dtype=float)
        mean = mean + average * unit
        unit *= self.squares - count * average**2 > MIN_VARIANCE * count
        products = self.products - np.outer(count * average, average)
        products *= unit
        products *= unit[:, None]
        products += np.outer(count * mean, mean)
        sums = (self.sums - np.outer(self.counts, average)) * unit + np.outer(self.counts, mean)
        return Moments(self.counts, sums, products)

    def flatten(self) -> np.ndarray:
        """One vector, with a symmetric matrix stored as its lower triangle."""
        rows = [self.products]
        if self.products.ndim == 2:
            rows = [row[: index + 1] for index, row in enumerate(self.products)]
        return np.concatenate([self.counts, self.sums.ravel(), *rows])

    @classmethod
    def unflatten(cls, part: Part, vector: np.ndarray) -> Self:
        counts, sums, products = np.split(vector, np.cumsum(part.sizes[:2]))
        sums = sums.reshape(len(counts), -1)
        if part.order == "covariances":
            lower = np.tri(sums.shape[1], dtype=bool)
            matrix = np.empty(lower.shape)
            matrix[lower] = matrix.T[lower] = products
            products = matrix
        return cls(counts, sums, products)


Parts = Sequence[tuple[Part, Moments]]


def mean_and_scale(
    count: float | np.ndarray, sums: np.ndarray, squares: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The mean, and the factor that gives unit variance. A constant feature gets factor 0."""
    count = np.where(count > 0, count, 1)  # a wide table's column may be empty throughout
    mean = sums / count
    variance = squares / count - mean**2
    # Below this, the variance is float32 rounding in the features or float64 rounding here.
    varies = variance > np.maximum(1e-12 * mean**2, 1e-60)
    return mean, varies / np.sqrt(np.where(varies, variance, 1.0))

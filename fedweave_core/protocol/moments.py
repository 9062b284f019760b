"""The sums that devices contribute: enough for feature scaling and the closed-form start."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from fedweave_core.protocol.record import Record

MAX_BLOCK = 2048  # a wider modality is cut into blocks, so that its sums grow linearly
MAX_JOINT = 4096

Order = Literal["means", "variances", "covariances"]


class Part(Record):
    """One set of sums. No feature value of any sample is in two parts."""

    modalities: list[str]
    columns: list[tuple[int, int]]  # ranges of the model's columns
    rows: Literal["complete", "incomplete", "all"]  # judged by the plan's `joint` modalities
    classes: list[int]  # the classes that are summed; if none, all samples as one group
    order: Order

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


class Plan(Record):
    """Which sums the server asks for. They travel as one vector, part after part."""

    parts: list[Part]
    joint: list[str]
    bounded: bool = False  # limit each device's share, for differential privacy

    @property
    def length(self) -> int:
        return sum(sum(part.sizes) for part in self.parts)


@dataclass(frozen=True)
class Moments:
    """Raw sums over samples, in float64."""

    counts: np.ndarray  # per group
    sums: np.ndarray  # groups by features
    products: np.ndarray  # features by features, its diagonal alone, or empty

    @classmethod
    def of(cls, part: Part, features: np.ndarray, groups: np.ndarray, weights: np.ndarray) -> Self:
        """Sum weighted samples. `groups` indexes the part's classes."""
        values = features.astype(np.float64)
        membership = np.zeros((part.sizes[0], len(values)))
        membership[groups, np.arange(len(values))] = weights
        sums = membership @ values
        values *= np.sqrt(weights)[:, None]
        products = np.zeros(0)
        if part.order == "covariances":
            products = values.T @ values
        elif part.order == "variances":
            products = np.einsum("ij,ij->j", values, values)
        return cls(membership.sum(axis=1), sums, products)

    def __add__(self, other: "Moments") -> "Moments":
        return Moments(
            self.counts + other.counts, self.sums + other.sums, self.products + other.products
        )

    @property
    def squares(self) -> np.ndarray:
        return self.products.diagonal() if self.products.ndim == 2 else self.products

    def flatten(self) -> np.ndarray:
        """One vector, with a symmetric matrix stored as its lower triangle."""
        products = self.products
        if products.ndim == 2:
            products = products[np.tri(len(products), dtype=bool)]
        return np.concatenate([self.counts, self.sums.ravel(), products])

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


def split_parts(plan: Plan, vector: np.ndarray) -> list[tuple[Part, Moments]]:
    """Read the vector that a plan's sums travel in."""
    pieces = np.split(vector, np.cumsum([sum(part.sizes) for part in plan.parts]))
    return [(p, Moments.unflatten(p, v)) for p, v in zip(plan.parts, pieces[:-1], strict=True)]


def mean_and_scale(
    count: float | np.ndarray, sums: np.ndarray, squares: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The mean, and the factor that gives unit variance. A constant feature gets factor 0."""
    mean = sums / count
    variance = squares / count - mean**2
    # Below this, the variance is float32 rounding in the features or float64 rounding here.
    varies = variance > np.maximum(1e-12 * mean**2, 1e-60)
    return mean, varies / np.sqrt(np.where(varies, variance, 1.0))

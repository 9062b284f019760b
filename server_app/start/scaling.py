"""Assemble the arrays of `models.linear_start.Foundation` from the fleet's statistics."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fedweave_core.protocol.model_spec import ModelSpec
from fedweave_core.protocol.moments import Moments, Part, mean_and_scale
from server_app.start.closed_form import Linear

Parts = Sequence[tuple[Part, Moments]]


@dataclass(frozen=True)
class Start:
    """Linear classifiers by modality set. Their weights span only the set's own columns."""

    centre: np.ndarray
    prior: np.ndarray
    singles: Mapping[str, Linear]
    sets: Mapping[tuple[str, ...], Linear]  # these have their prior in the bias
    bounded: bool = False


def columns_of(modalities: Sequence[str], spec: ModelSpec) -> np.ndarray:
    return np.r_[tuple(spec.columns[name] for name in modalities)]


def agreed_scaling(parts: Parts, spec: ModelSpec) -> dict[str, np.ndarray]:
    """Standardisation where there are sums, and a normalisation that needs no data elsewhere."""
    counts, sums, squares = np.zeros((3, spec.features))
    for part, moments in parts:
        if part.order != "means":
            counts[part.indices] += moments.counts.sum()
            sums[part.indices] += moments.sums.sum(0)
            squares[part.indices] += moments.squares
    mean, factor = mean_and_scale(np.maximum(counts, 1e-12), sums, squares)
    scaled = np.array([counts[columns].min() > 1 for columns in spec.columns.values()])
    for columns, known in zip(spec.columns.values(), scaled, strict=True):
        if not known:  # rows of length 1 become values of about 1
            mean[columns], factor[columns] = 0, np.sqrt(columns.stop - columns.start)
    return {"scaled": scaled, "mean": mean.astype(np.float32), "factor": factor.astype(np.float32)}


def start_arrays(start: Start | None, spec: ModelSpec) -> dict[str, np.ndarray]:
    """The start as dense arrays. With no start, all its logits are zero."""
    names, features, classes = spec.modalities, spec.features, len(spec.classes)
    start = start or Start(np.zeros(features), np.zeros(classes), {}, {})
    single_weights = np.zeros((features, classes), np.float32)
    set_weights = np.zeros((len(start.sets), features, classes), np.float32)
    biases = np.zeros((len(names) + len(start.sets), classes), np.float32)
    for name, linear in start.singles.items():
        single_weights[spec.columns[name]] = linear.weights
        biases[names.index(name)] = linear.bias
    for index, (members, linear) in enumerate(start.sets.items()):
        set_weights[index, columns_of(members, spec)] = linear.weights
        biases[len(names) + index] = linear.bias
    sets = [[name in members for name in names] for members in start.sets]
    return {
        "bounded": np.array(start.bounded),
        "centre": start.centre.astype(np.float32),
        "prior": start.prior.astype(np.float32),
        "covered": np.array([name in start.singles for name in names]),
        "sets": np.array(sets, bool).reshape(-1, len(names)),
        "single_weights": single_weights,
        "set_weights": set_weights,
        "biases": biases,
    }

"""Build and apply a model's start: feature scaling and linear classifiers. It needs no torch."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from types import ModuleType
from typing import Any, NamedTuple, Self

import numpy as np

from fedweave_core.protocol.model_spec import ModelSpec
from fedweave_core.protocol.policy import CLIP_DEVIATIONS
from fedweave_core.protocol.start import Start

MAX_DEVIATIONS = 6.0


@dataclass(frozen=True)
class LinearClassifier:
    """logits = (features - centre) @ weights + bias."""

    weights: np.ndarray
    bias: np.ndarray

    def __add__(self, other: Self) -> "LinearClassifier":
        return LinearClassifier(self.weights + other.weights, self.bias + other.bias)

    def __mul__(self, factor: float) -> "LinearClassifier":
        return LinearClassifier(self.weights * np.float32(factor), self.bias * np.float32(factor))


class Scaling(NamedTuple):
    """The fields of a `Start` that scale the network's input."""

    mean: np.ndarray
    factor: np.ndarray
    scaled: np.ndarray

    @classmethod
    def without_data(cls, spec: ModelSpec) -> Self:
        """Rows of length 1 become values of about 1."""
        widths = [sensor.features for sensor in spec.sensors.values()]
        factor = np.sqrt(np.repeat(widths, widths)).astype(np.float32)
        return cls(np.zeros_like(factor), factor, np.zeros(len(widths), bool))

    def standardising(
        self, spec: ModelSpec, modality: str, mean: np.ndarray, factor: np.ndarray
    ) -> "Scaling":
        """This scaling, with the measured mean and factor of one modality."""
        result, columns = Scaling(*map(np.copy, self)), spec.columns[modality]
        result.mean[columns], result.factor[columns] = mean, factor
        result.scaled[spec.modalities.index(modality)] = True
        return result

    def reach(self, spec: ModelSpec) -> np.ndarray:
        """How far from its mean each feature may lie. Without a measured scale, any distance."""
        widths = [sensor.features for sensor in spec.sensors.values()]
        with np.errstate(divide="ignore", over="ignore"):
            return np.float32(CLIP_DEVIATIONS) / (self.factor * np.repeat(self.scaled, widths))


@dataclass(frozen=True)
class Solution:
    """Linear classifiers by modality set. Their weights span only the set's own columns."""

    centre: np.ndarray
    prior: np.ndarray
    singles: Mapping[str, LinearClassifier]
    sets: Mapping[tuple[str, ...], LinearClassifier]  # these have their prior in the bias


def assemble_start(spec: ModelSpec, scaling: Scaling, solution: Solution | None = None) -> Start:
    """The solution as dense arrays. With none, all logits are zero."""
    names, features, classes = spec.modalities, spec.features, len(spec.classes)
    solution = solution or Solution(np.zeros(features), np.zeros(classes), {}, {})
    single_weights = np.zeros((features, classes), np.float32)
    set_weights = np.zeros((len(solution.sets), features, classes), np.float32)
    biases = np.zeros((len(names) + len(solution.sets), classes), np.float32)
    for name, linear in solution.singles.items():
        single_weights[spec.columns[name]] = linear.weights
        biases[names.index(name)] = linear.bias
    for index, (members, linear) in enumerate(solution.sets.items()):
        set_weights[index, spec.columns_of(members)] = linear.weights
        biases[len(names) + index] = linear.bias
    sets = [[name in members for name in names] for members in solution.sets]
    return Start(
        **scaling._asdict(),
        bounded=np.array(False),
        centre=solution.centre.astype(np.float32),
        reach=scaling.reach(spec),
        prior=solution.prior.astype(np.float32),
        covered=np.array([name in solution.singles for name in names]),
        sets=np.array(sets, bool).reshape(-1, len(names)),
        single_weights=single_weights,
        set_weights=set_weights,
        biases=biases,
    )


def solution_in(start: Start, spec: ModelSpec, modalities: Collection[str]) -> Solution:
    """The classifiers of a start that read only these modalities."""
    names, sets = spec.modalities, {}
    singles = {
        name: LinearClassifier(start.single_weights[spec.columns[name]], start.biases[index])
        for index, name in enumerate(names)
        if name in modalities and start.covered[index]
    }
    for index, row in enumerate(start.sets):
        if singles.keys() >= set(members := tuple(compress(names, row))):
            weights = start.set_weights[index, spec.columns_of(members)]
            sets[members] = LinearClassifier(weights, start.biases[len(names) + index])
    return Solution(start.centre, start.prior, singles, sets)


def unit_rows(features: Any, xp: ModuleType = np) -> Any:
    """A normalisation that needs no data: damp large values, then shorten rows to length 1."""
    damped = xp.sign(features) * xp.log1p(abs(features))
    return damped / xp.clip(xp.sqrt((damped * damped).sum(-1)), 1, None)[..., None]


class LinearStart:
    """A `Start` at work on numpy arrays. The ONNX export traces this same code with `xp=torch`."""

    def __init__(self, spec: ModelSpec, start: Start, xp: ModuleType = np) -> None:
        self.xp, self.columns = xp, list(spec.columns.values())
        self.scaled, self.bounded = start.scaled.tolist(), bool(start.bounded)
        if xp is not np:
            start = start.model_copy(update={name: xp.tensor(array) for name, array in start})
        self.start = start

    def scale(self, raw: Any, present: Any) -> Any:
        """The network's input."""
        normalised = self._normalised(raw, [not scaled for scaled in self.scaled])
        standard = (self._hide_absent(normalised, present) - self.start.mean) * self.start.factor
        return self._hide_absent(self.xp.clip(standard, -MAX_DEVIATIONS, MAX_DEVIATIONS), present)

    def opinions(self, raw: Any, present: Any) -> Any:
        """The logits of each classifier: samples by classifiers by classes."""
        start, raw = self.start, self._normalised(raw, [self.bounded] * len(self.columns))
        centred = self._hide_absent(
            self.xp.clip(raw - start.centre, -start.reach, start.reach), present
        )
        singles = [centred[:, columns] @ start.single_weights[columns] for columns in self.columns]
        sets = [centred @ weights for weights in start.set_weights]
        return self.xp.stack(singles + sets, 1) + start.biases

    def logits(self, opinions: Any, present: Any) -> Any:
        """Pick the classifier for exactly these modalities, or else add up the single ones."""
        known = present & self.start.covered
        if not len(self.start.sets):  # ONNX Runtime before 1.32 cannot reduce an empty axis
            return (opinions * known[..., None]).sum(1) + self.start.prior
        matches = (known[:, None] == self.start.sets).all(-1)
        unmatched = ~matches.any(-1)[:, None]
        chosen = self.xp.concatenate([known & unmatched, matches], 1)
        return (opinions * chosen[..., None]).sum(1) + self.start.prior * unmatched

    def _normalised(self, raw: Any, chosen: Sequence[bool]) -> Any:
        if not any(chosen):
            return raw
        with np.errstate(invalid="ignore"):  # an absent modality may hold anything
            parts = [
                unit_rows(raw[:, columns], self.xp) if normalise else raw[:, columns]
                for columns, normalise in zip(self.columns, chosen, strict=True)
            ]
        return self.xp.concatenate(parts, 1)

    def _hide_absent(self, features: Any, present: Any) -> Any:
        parts = [
            self.xp.where(present[:, index : index + 1], features[:, columns], 0)
            for index, columns in enumerate(self.columns)
        ]
        return self.xp.concatenate(parts, 1)

"""The whole model, from extracted features to logits. It needs no torch."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from fedweave_core.errors import DataError
from fedweave_core.features import Features, column_means
from fedweave_core.modality_sets import nearest_model
from fedweave_core.progress import log
from fedweave_core.protocol.model_spec import ModelSpec, Sensor
from fedweave_core.protocol.start import Start
from models.fusion import numpy_logits
from models.heads.ops import Array
from models.linear_start import LinearStart

_FEWEST_FOR_A_MEAN = 5


@dataclass(frozen=True)
class Encoded:
    """Samples after the start, which is all that stays the same from round to round."""

    features: Array
    opinions: np.ndarray
    present: np.ndarray


def side_by_side(features: Features, spec: ModelSpec) -> tuple[np.ndarray, np.ndarray]:
    """Features and presence in the model's order. What `features` lacks is absent."""
    samples = len(next(iter(features.present.values())))
    raw = np.zeros((samples, spec.features), np.float32)
    present = np.zeros((samples, len(spec.sensors)), bool)
    for index, (name, columns) in enumerate(spec.columns.items()):
        if name in features.present and features.present[name].any():
            _check_extractor(name, features, spec.sensors[name])
            raw[:, columns], present[:, index] = features.values[name], features.present[name]
            if spec.sensors[name].modality.columns:
                _fill_gaps(name, spec.sensors[name], raw[:, columns], present[:, index])
    return raw, present


def _fill_gaps(name: str, sensor: Sensor, raw: np.ndarray, present: np.ndarray) -> None:
    """An empty cell of a wide table counts as its column's mean in training, which says nothing."""
    if not (gaps := np.isnan(raw)).any():
        return
    np.copyto(raw, sensor.usual or column_means(raw[present], _FEWEST_FOR_A_MEAN), where=gaps)
    if not sensor.usual:
        lost = np.isnan(raw).any(1)
        raw[lost], present[lost] = 0, False
        log.warning(
            "The model has no means for the empty cells of '%s', as they are private. %d samples "
            "take this input's own means, and %d lack '%s' as their column has too few values.",
            *(name, gaps.any(1).sum() - lost.sum(), lost.sum(), name),
        )


def onnx_inputs(raw: np.ndarray, present: np.ndarray, spec: ModelSpec) -> dict[str, np.ndarray]:
    """What `side_by_side` gives, under the names that an exported model takes it by."""
    parts = {f"features_{n}": np.ascontiguousarray(raw[:, own]) for n, own in spec.columns.items()}
    return parts | {"present": present}


def _check_extractor(name: str, features: Features, sensor: Sensor) -> None:
    width, fingerprint = features.values[name].shape[1], features.fingerprints[name]
    if width != sensor.features:
        raise DataError(
            f"'{name}' has {width} features here, but the model takes {sensor.features}."
        )
    if fingerprint != sensor.fingerprint:
        raise DataError(
            f"The features of '{name}' differ from the model's (fingerprint {fingerprint}, not "
            f"{sensor.fingerprint}). Use the same extractor weights, signal rate and channels."
        )


class Classifier:
    """The start plus the network. Validation, testing and prediction all go through here."""

    def __init__(self, spec: ModelSpec, start: Start) -> None:
        self.spec, self.start = spec, LinearStart(spec, start)

    def tensor(self, array: np.ndarray) -> Array:
        """`array` as the network takes it."""
        return array

    def encode(self, raw: np.ndarray, present: np.ndarray) -> Encoded:
        features = self.tensor(self.start.scale(raw, present))
        return Encoded(features, self.start.opinions(raw, present), present)

    def logits(
        self, models: Mapping[str, np.ndarray], samples: Encoded, keep: np.ndarray | None = None
    ) -> np.ndarray:
        """From all of each sample's modalities, or from those in `keep`."""
        samples = samples if keep is None else replace(samples, present=samples.present & keep)
        return self.start_logits(samples) + self.network_logits(models, samples)

    def start_logits(self, samples: Encoded) -> np.ndarray:
        return self.start.logits(samples.opinions, samples.present)

    def network_logits(self, models: Mapping[str, np.ndarray], samples: Encoded) -> np.ndarray:
        """Score each sample with the model nearest to its modalities."""
        logits = np.zeros((len(samples.present), len(self.spec.classes)), np.float32)
        for name, rows in self._route(list(models), samples.present).items():
            logits[rows] = self._run(models[name], samples.features[rows], samples.present[rows])
        return logits

    def _run(self, weights: np.ndarray, features: Array, present: np.ndarray) -> np.ndarray:
        return numpy_logits(self.spec, weights, features, present)

    def _route(self, models: list[str], present: np.ndarray) -> Mapping[str, slice | np.ndarray]:
        if len(models) == 1:
            return {models[0]: slice(None)}
        codes = present @ (1 << np.arange(present.shape[1]))
        _, examples, inverse = np.unique(codes, return_index=True, return_inverse=True)
        sets = [set(compress(self.spec.modalities, present[row])) for row in examples]
        nearest = np.array([models.index(nearest_model(s, models)) for s in sets], int)[inverse]
        return {models[i]: np.flatnonzero(nearest == i) for i in np.unique(nearest)}

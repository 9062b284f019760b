"""A node's samples in the terms that the fleet agreed on."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fedweave_core.features import Features, LabelledFeatures
from fedweave_core.protocol.model_spec import ModelSpec
from fedweave_core.readers.names import class_key
from models.classifier import side_by_side

ALMOST_ONE = 0.999  # a trust of exactly 1 marks a real modality


@dataclass(frozen=True)
class SampleArrays:
    """Samples with at least one of the model's modalities, and one of its classes."""

    raw: np.ndarray
    trust: np.ndarray  # per modality: 1 if real, 0 if absent, between if completed
    labels: np.ndarray
    owners: np.ndarray
    digests: np.ndarray
    groups: np.ndarray
    unknown: int = 0  # samples that were left out for their class

    @cached_property
    def present(self) -> np.ndarray:
        return self.trust > 0

    @cached_property
    def rows_of(self) -> dict[int, np.ndarray]:
        return rows_by_owner(self.owners)

    def select(self, rows: np.ndarray) -> "SampleArrays":
        if rows.all():
            return self
        columns = ("raw", "trust", "labels", "owners", "digests", "groups")
        return replace(self, **{name: getattr(self, name)[rows] for name in columns})


def rows_by_owner(owners: np.ndarray) -> dict[int, np.ndarray]:
    order = np.argsort(owners, kind="stable")
    numbers, firsts = np.unique(owners[order], return_index=True)
    return dict(zip(numbers.tolist(), np.split(order, firsts)[1:], strict=True))


def align(samples: LabelledFeatures, spec: ModelSpec, completed_trust: float) -> SampleArrays:
    """Order modalities and number classes as the model does."""
    raw, present = side_by_side(_with_own_means(samples, spec), spec)
    trust = present.astype(np.float32)
    for name, completed in samples.features.completed.items():
        if name in spec.sensors:
            trust[completed, spec.modalities.index(name)] = min(completed_trust, ALMOST_ONE)
    labels = class_numbers(samples.labels, spec)
    unknown = int((present.any(1) & (labels < 0)).sum())
    everything = SampleArrays(
        raw, trust, labels, samples.owners, samples.digests, samples.groups, unknown
    )
    return everything.select(present.any(1) & (labels >= 0))


def class_numbers(labels: np.ndarray, spec: ModelSpec) -> np.ndarray:
    """-1 for a class that the model lacks."""
    key = class_key(spec.classes)
    numbers = {key(name): number for number, name in enumerate(spec.classes)}
    names, places = np.unique(labels, return_inverse=True)
    return np.array([numbers.get(key(name), -1) for name in names.tolist()], int)[places]


def _with_own_means(samples: LabelledFeatures, spec: ModelSpec) -> Features:
    """Where the model has no means for a wide table's gaps, each device fills them by itself."""
    values = dict(samples.features.values)
    for name, means in samples.own_means.items():
        if name in spec.sensors and not spec.sensors[name].usual:
            values[name] = filled = values[name].copy()
            for owner, rows in rows_by_owner(samples.owners).items():
                filled[rows] = np.where(np.isnan(filled[rows]), means.get(owner, 0), filled[rows])
    return replace(samples.features, values=values)

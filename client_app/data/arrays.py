"""A node's samples in the terms that the fleet agreed on."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from client_app.data.local_data import LabelledFeatures
from fedweave_core.protocol.model_spec import ModelSpec
from models.classifier import side_by_side

ALMOST_ONE = 0.999  # a trust of exactly 1 marks a real modality


@dataclass(frozen=True)
class SampleArrays:
    """Samples with at least one of the model's modalities, and one of its classes."""

    raw: np.ndarray
    trust: np.ndarray  # per modality: 1 if real, 0 if absent, between if completed
    labels: np.ndarray
    owners: np.ndarray

    @cached_property
    def present(self) -> np.ndarray:
        return self.trust > 0

    @cached_property
    def rows_of(self) -> dict[int, np.ndarray]:
        """The rows of each device."""
        order = np.argsort(self.owners, kind="stable")
        owners, firsts = np.unique(self.owners[order], return_index=True)
        return dict(zip(owners.tolist(), np.split(order, firsts)[1:], strict=True))


def align(samples: LabelledFeatures, spec: ModelSpec, completed_trust: float) -> SampleArrays:
    """Order modalities and number classes as the model does."""
    raw, present = side_by_side(samples.features, spec)
    trust = present.astype(np.float32)
    for name, completed in samples.features.completed.items():
        if name in spec.sensors:
            trust[completed, spec.modalities.index(name)] = min(completed_trust, ALMOST_ONE)
    numbers = {name.casefold(): number for number, name in enumerate(spec.classes)}
    labels = np.array([numbers.get(label.casefold(), -1) for label in samples.labels.tolist()], int)
    usable = present.any(1) & (labels >= 0)
    rows = slice(None) if usable.all() else usable
    return SampleArrays(raw[rows], trust[rows], labels[rows], samples.owners[rows])

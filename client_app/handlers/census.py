"""Add this node's classes, and the scale of its features, to the fleet's."""

import numpy as np

from client_app.learning.local_sums import scale_sums
from client_app.learning.veil import veil_weights
from client_app.workbench import Workbench
from fedweave_core.features import LabelledFeatures
from fedweave_core.protocol import name_table
from fedweave_core.protocol.messages.base import Contribution
from fedweave_core.protocol.messages.census import CLASSES, Census, Selection, write_scale
from fedweave_core.protocol.policy import MIN_CLASS_SAMPLES


def census(request: Census, bench: Workbench) -> Contribution:
    training, asked, vectors = bench.data.splits["train"], bench.slots(request), {}
    if CLASSES in asked:
        vectors[CLASSES] = _class_table(request, bench)
    for name, least in request.scales.items():
        if (slot := request.scale_slot(name).name) in asked:
            rows = training.features.present[name]
            veil = "scale" if bench.policy.hides_devices else ""
            values, digests = training.features.values[name][rows], training.digests[rows]
            owners = training.owners[rows]
            weights = veil_weights(owners, digests, veil) * bench.row_weights(digests)
            counts, sums, squares = scale_sums(values, owners, weights, least)
            vectors[slot] = write_scale(counts[: request.weights_of(name)], sums, squares)
    return Contribution(addends=bench.contribute(request, vectors))


def _class_table(request: Census, bench: Workbench) -> np.ndarray:
    splits = bench.data.splits
    names = np.unique(np.concatenate([split.labels for split in splits.values()]))

    def count(own: LabelledFeatures, selection: Selection) -> np.ndarray:
        nothing = np.zeros(len(own.labels), bool)
        rows = np.any([_real(own, name) for name in request.spec.sensors], axis=0)
        for name in selection.having:
            real, filled = _real(own, name), own.features.completed.get(name, nothing)
            rows &= {"real": real, "completed": filled, "any": real | filled}[selection.kind]
        if selection.short_of:
            rows &= ~np.all([_real(own, name) for name in selection.short_of], axis=0)
        return np.bincount(np.searchsorted(names, own.labels[rows]), minlength=len(names))

    counts = [
        np.sum([count(splits[split], selection) for split in selection.splits], axis=0)
        for selection in request.selections.values()
    ]
    rough = np.vectorize(_rough)(np.transpose(counts))
    return name_table.write_table(dict(zip(names.tolist(), rough, strict=True)), len(counts))


def _real(samples: LabelledFeatures, modality: str) -> np.ndarray:
    features, nothing = samples.features, np.zeros(len(samples.labels), bool)
    return features.present.get(modality, nothing) & ~features.completed.get(modality, nothing)


def _rough(count: int) -> int:
    """A total of these is small exactly when the true total is, and says little else."""
    return count if count < MIN_CLASS_SAMPLES else name_table.random_weight(MIN_CLASS_SAMPLES)

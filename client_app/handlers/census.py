"""Add this node's classes, and the scale of its features, to the fleet's."""

import numpy as np

from client_app.learning.local_sums import scale_sums
from client_app.workbench import Workbench
from fedweave_core.protocol import name_table
from fedweave_core.protocol.messages.base import Contribution
from fedweave_core.protocol.messages.census import CLASSES, Census, write_scale
from fedweave_core.protocol.policy import MIN_CLASS_SAMPLES
from fedweave_core.samples import Split


def census(request: Census, bench: Workbench) -> Contribution:
    training, asked, vectors = bench.data.splits["train"], bench.slots(request), {}
    if CLASSES in asked:
        vectors[CLASSES] = _class_table(request, bench)
    for name, least in request.scales.items():
        if (slot := request.scale_slot(name).name) in asked:
            rows, veil = training.features.present[name], "scale" * bench.policy.hides_devices
            values, digests = training.features.values[name][rows], training.digests[rows]
            vectors[slot] = write_scale(
                *scale_sums(values, training.owners[rows], digests, veil, least)
            )
    return Contribution(addends=bench.contribute(request, vectors))


def _class_table(request: Census, bench: Workbench) -> np.ndarray:
    splits = bench.data.splits
    names = np.unique(np.concatenate([split.labels for split in splits.values()]))

    def count(split: Split, members: list[str]) -> np.ndarray:
        own = splits[split]
        has = {
            m: own.features.present.get(m, np.zeros(len(own.labels), bool))
            for m in request.spec.sensors
        }
        rows = np.all([np.any(list(has.values()), axis=0), *(has[m] for m in members)], axis=0)
        return np.bincount(np.searchsorted(names, own.labels[rows]), minlength=len(names))

    counts = [
        count("train", members) + (0 if members else count("val", [])) for members in request.sets
    ]
    rough = {
        name: np.array([_rough(own[i]) for own in counts]) for i, name in enumerate(names.tolist())
    }
    return name_table.write_table(rough, len(request.sets))


def _rough(count: int) -> int:
    """A total of these is small exactly when the true total is, and says little else."""
    return count if count < MIN_CLASS_SAMPLES else name_table.random_weight(MIN_CLASS_SAMPLES)

"""Add this node's classes, and the scale of its features, to the fleet's."""

import numpy as np

from client_app.learning.local_sums import scale_sums
from client_app.workbench import Workbench
from fedweave_core.protocol import name_table
from fedweave_core.protocol.messages.base import Contribution
from fedweave_core.protocol.messages.census import CLASSES, Census, Selection, write_scale
from fedweave_core.protocol.policy import MIN_CLASS_SAMPLES
from fedweave_core.samples import Split


def census(request: Census, bench: Workbench) -> Contribution:
    training, asked, vectors = bench.data.splits["train"], bench.slots(request), {}
    if CLASSES in asked:
        vectors[CLASSES] = _class_table(request, bench)
    for name, least in request.scales.items():
        if (slot := request.scale_slot(name).name) in asked:
            rows, veil = (
                training.features.present[name],
                "scale" if bench.policy.hides_devices else "",
            )
            values, digests = training.features.values[name][rows], training.digests[rows]
            vectors[slot] = write_scale(
                *scale_sums(values, training.owners[rows], digests, veil, least)
            )
    return Contribution(addends=bench.contribute(request, vectors))


def _class_table(request: Census, bench: Workbench) -> np.ndarray:
    splits = bench.data.splits
    names = np.unique(np.concatenate([split.labels for split in splits.values()]))

    def count(split: Split, selection: Selection) -> np.ndarray:
        own, nothing = splits[split], np.zeros(len(splits[split].labels), bool)
        has = {name: own.features.present.get(name, nothing) for name in request.spec.sensors}
        rows = np.all([np.any([*has.values()], 0), *(has[name] for name in selection.having)], 0)
        if selection.short_of:
            real = [has[m] & ~own.features.completed.get(m, nothing) for m in selection.short_of]
            rows &= ~np.all(real, axis=0)
        return np.bincount(np.searchsorted(names, own.labels[rows]), minlength=len(names))

    counts = [np.sum([count(split, Selection(having=[])) for split in splits], axis=0)]
    counts += [count("train", selection) for selection in request.selections.values()]
    rough = np.vectorize(_rough)(np.transpose(counts))
    return name_table.write_table(dict(zip(names.tolist(), rough, strict=True)), len(counts))


def _rough(count: int) -> int:
    """A total of these is small exactly when the true total is, and says little else."""
    return count if count < MIN_CLASS_SAMPLES else name_table.random_weight(MIN_CLASS_SAMPLES)

"""What a node declares about its samples."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Mapping
from itertools import compress

import numpy as np

from client_app.data.hosting import HeldSamples
from fedweave_core.errors import DataError
from fedweave_core.features import Features, LabelledFeatures
from fedweave_core.modality import set_members, set_name
from fedweave_core.node_config import NodeConfig
from fedweave_core.protocol.declaration import Declaration, Device
from fedweave_core.protocol.model_spec import Sensor
from fedweave_core.samples import Split
from fedweave_core.seeds import generator
from fedweave_core.settings import Settings

_DIGESTED_VALIDATION = 4096  # samples; stored runs hold magnitudes that were taken this way


def declare(
    held: HeldSamples,
    extracted: Features,
    splits: Mapping[Split, LabelledFeatures],
    settings: Settings,
    node: NodeConfig,
) -> Declaration:
    """A modality that the node has only by completion is declared like any other."""
    devices = _devices(splits, held)
    if not devices and not held.simulated:
        raise DataError(f"{node.data} has no readable training sample. Check its paths and splits.")
    modalities = {**settings.modalities, **held.table.modalities}
    sensors = {
        name: Sensor(
            modality=modalities[name],
            features=features.values[name].shape[1],
            fingerprint=features.fingerprints[name],
        )
        for features in (extracted, splits["train"].features)
        for name, present in features.present.items()
        if present.any()
    }
    # The samples' digests keep the server from guessing what else went into this one.
    revision = hashlib.sha256(repr((sensors, devices)).encode())
    for samples in splits.values():
        revision.update(samples.digests.tobytes() + samples.labels.tobytes())
    return Declaration(
        name=node.node_name,
        shares=node.num_partitions if held.simulated else None,
        revision=revision.hexdigest()[:16],
        sensors=sensors,
        order=list(modalities),
        magnitude=_magnitude(held, extracted) if held.simulated else 0.0,
        devices=devices,
        completion=splits["train"].features.completion,
    )


def _devices(splits: Mapping[Split, LabelledFeatures], held: HeldSamples) -> list[Device]:
    """The devices that have something to train on."""
    training, rows = splits["train"], {split: _rows_by_set(own) for split, own in splits.items()}
    usable = np.any(list(training.features.present.values()), axis=0)
    pairs = zip(training.owners[usable].tolist(), training.labels[usable].tolist(), strict=True)
    counts: dict[int, dict[str, int]] = defaultdict(dict)
    for (owner, label), count in sorted(Counter(pairs).items()):
        counts[owner][label] = count
    devices = []
    for owner, by_class in counts.items():
        owned = {name for held_set in rows["train"][owner] for name in set_members(held_set)}
        devices.append(
            Device(
                name=held.fleet.names[owner],
                modalities=[name for name in training.features.present if name in owned],
                samples=sum(by_class.values()),
                class_counts=by_class if held.simulated else None,
                rows={
                    split: by_owner[owner] for split, by_owner in rows.items() if by_owner[owner]
                },
            )
        )
    return devices


def _rows_by_set(samples: LabelledFeatures) -> dict[int, Counter[str]]:
    features, nothing = samples.features, np.zeros(len(samples.owners), bool)
    real = [has & ~features.completed.get(name, nothing) for name, has in features.present.items()]
    found, counts = np.unique(np.column_stack([samples.owners, *real]), axis=0, return_counts=True)
    by_owner: dict[int, Counter[str]] = defaultdict(Counter)
    for (owner, *has), count in zip(found.tolist(), counts.tolist(), strict=True):
        if any(has):
            by_owner[owner][set_name(compress(features.present, has))] = count
    for name, completed in features.completed.items():
        for owner in samples.owners[completed].tolist():
            by_owner[owner][name] += 1
    return by_owner


def _magnitude(held: HeldSamples, features: Features) -> float:
    validation = np.flatnonzero(np.array(held.table.splits) == "val")
    skipped = generator(0, "panel").permutation(validation)[_DIGESTED_VALIDATION:]
    by_row = sum(np.abs(values).sum(1, dtype=float) for values in features.values.values())
    return float(np.sum(by_row, where=~np.isin(held.rows, skipped)))

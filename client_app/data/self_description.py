"""What a node declares about its samples."""

import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from itertools import compress

import numpy as np

from client_app.data.hosting import HeldSamples
from fedweave_core.features import Features, LabelledFeatures
from fedweave_core.modality import set_members, set_name
from fedweave_core.node_config import NodeConfig
from fedweave_core.protocol.declaration import Declaration, Device
from fedweave_core.protocol.model_spec import Recordings, Sensor
from fedweave_core.samples import SampleTable, Split, is_flat
from fedweave_core.settings import Settings


def declare(
    held: HeldSamples,
    extracted: Features,
    splits: Mapping[Split, LabelledFeatures],
    settings: Settings,
    node: NodeConfig,
) -> Declaration:
    """A modality that the node has only by completion is declared like any other."""
    devices = _devices(splits, held, node)
    modalities = {**settings.modalities, **held.table.modalities}
    sensors = {
        name: Sensor(
            modality=modalities[name],
            features=features.values[name].shape[1],
            fingerprint=features.fingerprints[name],
            recordings=None if settings.privacy_epsilon else _recordings(held.table, name),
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
        shares=None,
        revision=revision.hexdigest()[:16],
        sensors=sensors,
        order=list(modalities),
        devices=devices,
        offer=held.table.offer,
        grouping=held.table.grouping,
        held_out=held.table.held_out,
        dropped_copies=held.table.dropped_copies,
        completion=splits["train"].features.completion,
    )


def _recordings(table: SampleTable, name: str) -> Recordings | None:
    if name not in table.modalities or (modality := table.modalities[name]).kind != "signal":
        return None
    cells = [cell for cell in table.cells[name] if isinstance(cell, np.ndarray) and cell.size]
    if not cells:
        return None
    steps, some = sorted(map(len, cells)), cells[:: len(cells) // 2000 + 1]
    rates = sorted(filter(None, table.recorded_rates.get(name, ())))
    # In two digits, since the exact rate of a clock would tell one device from another.
    slowest = float(f"{rates[len(rates) // 50]:.2g}") if rates else math.inf
    return Recordings(
        usual_steps=steps[len(steps) // 2],
        fewest_steps=steps[len(steps) // 50],
        lowest_rate=modality.rate and min(modality.rate, slowest),
        can_be_flat=200 * sum(map(is_flat, some)) > len(some),
    )


def _devices(
    splits: Mapping[Split, LabelledFeatures], held: HeldSamples, node: NodeConfig
) -> list[Device]:
    """The devices that have any usable sample, even if they only validate or test."""
    training, rows = splits["train"], {split: _rows_by_set(own) for split, own in splits.items()}
    usable = np.any(list(training.features.present.values()), axis=0)
    counts = Counter(training.owners[usable].tolist())
    members = set(counts).union(rows["val"], rows["test"]) - {-1}
    filled = {
        m: Counter(training.owners[r].tolist()) for m, r in training.features.completed.items()
    }
    devices = []
    for owner in sorted(members):
        sets = rows["train"][owner] or rows["val"][owner] + rows["test"][owner]
        owned = {name for held_set in sets for name in set_members(held_set)}
        completed = {name: own[owner] for name, own in filled.items() if own[owner]}
        devices.append(
            Device(
                name=held.fleet.names[owner],
                modalities=[
                    name for name in training.features.present if name in {*owned, *completed}
                ],
                samples=counts[owner],
                completed=completed,
                rows={
                    split: by_owner[owner] for split, by_owner in rows.items() if by_owner[owner]
                },
                spares_validation="val" in held.table.carved,
                light=node.light,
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
    return by_owner

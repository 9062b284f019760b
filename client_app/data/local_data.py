"""The samples that a node holds, as features, and what it declares about them."""

import hashlib
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from client_app.completion.training_data import complete
from client_app.data.extraction import extract_features
from fedweave_core.errors import DataError
from fedweave_core.features import Features
from fedweave_core.modality import set_name
from fedweave_core.node_config import NodeConfig
from fedweave_core.protocol.declaration import Declaration, Device
from fedweave_core.protocol.model_spec import MAX_CLASSES, Sensor
from fedweave_core.protocol.policy import Policy, policy_for
from fedweave_core.readers import read_samples
from fedweave_core.samples import SampleTable, Split
from fedweave_core.seeds import generator
from fedweave_core.settings import Settings
from fedweave_core.simulation.partition import Partition, partition

VALIDATION_PANEL = 4096  # samples; keeps a round's cost apart from the size of the simulated fleet
PREVIEW_SAMPLES = 8


@dataclass(frozen=True)
class LabelledFeatures:
    """One split of a node's samples."""

    features: Features
    labels: np.ndarray  # class names
    owners: np.ndarray  # indices into `LocalData.numbers`


@dataclass(frozen=True)
class LocalData:
    """All that a node trains and evaluates on."""

    declaration: Declaration
    numbers: dict[str, int]  # of the devices, by name
    splits: dict[Split, LabelledFeatures]
    common_test: bool  # whether the test samples are a share of a simulation's


def gather(
    settings: Settings, node: NodeConfig, announce: Callable[[Declaration], None]
) -> LocalData:
    """Read the node's samples and extract their features.

    A real device first calls `announce`, so that the fleet can agree on classes and
    modalities without waiting for its extraction.
    """
    if node.data:
        table = read_samples(settings.model_copy(update={"data": node.data}), own_device=True)
        everything = np.ones((len(table), len(table.modalities)), bool)
        fleet = Partition([node.node_name], np.zeros(len(table), int), everything)
        held = np.ones(len(table), bool)
        announce(_declare(table, _preview(table, node), settings, node))
    else:
        table = read_samples(settings)
        fleet = partition(table, settings)
        held = _share(table, fleet, node)

    rows = np.flatnonzero(held)
    features = extract_features(table, rows.tolist(), models_dir=node.models_dir)
    labels, split_of = np.array(table.labels), np.array(table.splits)[rows]
    splits: dict[Split, LabelledFeatures] = {}
    for split in ("train", "val", "test"):
        chosen = split_of == split
        own = _select(features, chosen, fleet.allowed[rows[chosen]], list(table.modalities))
        if split == "train":
            own = complete(own, table, rows[chosen].tolist(), settings, node)
        splits[split] = LabelledFeatures(own, labels[rows[chosen]], fleet.owners[rows[chosen]])

    declaration = _declare(table, features, settings, node)
    details = _describe(splits["train"], fleet.names, policy_for(settings, simulated=not node.data))
    if node.data and not details["devices"]:
        raise DataError(f"{node.data} has no readable training sample. Check its paths and splits.")
    if not node.data:
        details["magnitude"] = sum(np.abs(v).sum(dtype=float) for v in features.values.values())
    revision = hashlib.sha256(repr((declaration, details)).encode()).hexdigest()[:16]
    return LocalData(
        declaration.model_copy(update={**details, "revision": revision}),
        {name: number for number, name in enumerate(fleet.names)},
        splits,
        common_test=node.data is None,
    )


def _share(table: SampleTable, fleet: Partition, node: NodeConfig) -> np.ndarray:
    """Which samples this node of a simulation holds."""
    hosts = np.where(fleet.owners >= 0, fleet.owners, np.arange(len(table))) % node.num_partitions
    held = hosts == node.partition_id
    validation = np.flatnonzero(np.array(table.splits) == "val")
    held[generator(0, "panel").permutation(validation)[VALIDATION_PANEL:]] = False
    return held


def _preview(table: SampleTable, node: NodeConfig) -> Features:
    """The features of a few samples of each modality, spread over the table."""
    rows: set[int] = set()
    for cells in table.cells.values():
        filled = [row for row, cell in enumerate(cells) if cell is not None]
        rows.update(filled[:: max(1, len(filled) // PREVIEW_SAMPLES)])
    return extract_features(table, sorted(rows), models_dir=node.models_dir, strict=False)


def _select(
    features: Features, rows: np.ndarray, allowed: np.ndarray, modalities: Sequence[str]
) -> Features:
    present = {m: features.present[m][rows] & allowed[:, i] for i, m in enumerate(modalities)}
    values = {name: features.values[name][rows] for name in modalities}
    for name in modalities:
        values[name][~present[name]] = 0
    return replace(features, values=values, present=present)


def _declare(
    table: SampleTable, features: Features, settings: Settings, node: NodeConfig
) -> Declaration:
    classes = sorted(set(table.labels))
    if len(classes) > MAX_CLASSES:
        raise DataError(
            f"The data has {len(classes)} different labels; the limit is {MAX_CLASSES}. "
            "Check that `label` holds class names."
        )
    return Declaration(
        name=node.node_name,
        shares=None if node.data else node.num_partitions,
        classes=classes,
        sensors={
            name: Sensor(
                modality=table.modalities[name],
                features=features.values[name].shape[1],
                fingerprint=features.fingerprints[name],
            )
            for name, present in features.present.items()
            if present.any()
        },
        order=list({**settings.modalities, **table.modalities}),
    )


def _describe(training: LabelledFeatures, names: list[str], policy: Policy) -> dict[str, object]:
    """The devices that have something to train on, and the classes held with each set."""
    modalities = list(training.features.present)
    present = np.stack(list(training.features.present.values()), 1)
    real = present.copy()
    for name, completed in training.features.completed.items():
        real[:, modalities.index(name)] &= ~completed
    usable = present.any(1)
    owners, labels = training.owners[usable], training.labels[usable].tolist()

    owned = np.zeros((len(names), len(modalities)), bool)
    np.logical_or.at(owned, owners, present[usable])
    counts: dict[int, dict[str, int]] = {}
    for (owner, label), count in sorted(Counter(zip(owners.tolist(), labels, strict=True)).items()):
        counts.setdefault(owner, {})[label] = count
    devices = [
        Device(
            name=names[owner],
            modalities=list(compress(modalities, owned[owner])),
            samples=sum(by_class.values()),
            class_counts=by_class if policy.shows_class_counts else None,
        )
        for owner, by_class in counts.items()
    ]

    holdings: dict[str, list[str]] = {}
    for pattern, label in sorted(set(zip(map(tuple, real[usable].tolist()), labels, strict=True))):
        holdings.setdefault(set_name(compress(modalities, pattern)), []).append(label)
    for name, completed in training.features.completed.items():  # summed apart from the real ones
        holdings[name] = sorted({*holdings.get(name, []), *training.labels[completed].tolist()})
    return {"devices": devices, "holdings": holdings}

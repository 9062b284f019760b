"""Which samples a node holds: a real device's own, or a share of a simulated fleet's."""

from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np

from fedweave_core.errors import DataError
from fedweave_core.features import Features, LabelledFeatures, column_means
from fedweave_core.node_config import NodeConfig
from fedweave_core.protocol.declaration import Declaration
from fedweave_core.protocol.model_spec import Sensor
from fedweave_core.protocol.split_choice import Instruction
from fedweave_core.readers import read_samples
from fedweave_core.samples import SampleTable
from fedweave_core.seeds import generator
from fedweave_core.settings import Settings
from fedweave_core.simulation.partition import Partition, partition

_DIGESTED_VALIDATION = 4096  # samples; stored runs hold magnitudes that were taken this way


@dataclass(frozen=True)
class HeldSamples:
    """The `rows` of `table` that are on this node, and the devices that own them."""

    table: SampleTable
    fleet: Partition
    rows: np.ndarray
    groups: np.ndarray  # a number for each of the table's samples, the same on every node
    simulated: bool


def held_samples(
    settings: Settings, node: NodeConfig, instruction: Instruction | None = None
) -> HeldSamples:
    """A simulation's node sees every device's rows, so it needs no `instruction`."""
    if node.data:
        own = settings.model_copy(update={"data": node.data})
        table = read_samples(own, own_device=True, instruction=instruction, device=node.node_name)
        everything = np.ones((len(table), len(table.modalities)), bool)
        fleet = Partition([node.node_name], np.zeros(len(table), int), everything)
        return HeldSamples(table, fleet, np.arange(len(table)), _groups(table), simulated=False)
    table = read_samples(settings)
    fleet, groups = partition(table, settings), _groups(table)
    hosts = np.where(fleet.owners >= 0, fleet.owners, groups) % node.num_partitions
    rows = np.flatnonzero(hosts == node.partition_id)
    return HeldSamples(table, fleet, rows, groups, simulated=True)


def _groups(table: SampleTable) -> np.ndarray:
    return np.unique(table.groups or np.arange(len(table)), return_inverse=True)[1]


def as_hosted(
    declaration: Declaration,
    held: HeldSamples,
    extracted: Features,
    training: LabelledFeatures,
    settings: Settings,
    node: NodeConfig,
) -> Declaration:
    """A simulation adds what its report draws, and what tells a resumed run of changed data."""
    if not held.simulated:
        if not declaration.devices:
            raise DataError(f"{node.data} has no readable sample. Check its paths.")
        return declaration
    usable = np.any(list(training.features.present.values()), axis=0)
    pairs = zip(training.owners[usable].tolist(), training.labels[usable].tolist(), strict=True)
    counts: dict[str, dict[str, int]] = defaultdict(dict)
    for (owner, label), count in sorted(Counter(pairs).items()):
        counts[held.fleet.names[owner]][label] = count
    devices = [d.model_copy(update={"class_counts": counts[d.name]}) for d in declaration.devices]
    facts: dict[str, object] = {
        "shares": node.num_partitions,
        "magnitude": _magnitude(held, extracted),
        "common_test": bool((held.fleet.owners[held.rows] < 0).any()),
        "dealt": held.fleet.dealt,
        "test_groups": len(np.unique(held.groups[np.array(held.table.splits) == "test"])),
        "dropped_copies": 0 if node.partition_id else declaration.dropped_copies,
    }
    if not settings.privacy_epsilon:
        facts["sensors"] = _with_means(declaration.sensors, training.features)
    return declaration.model_copy(update={"devices": devices, **facts})


def _with_means(sensors: dict[str, Sensor], training: Features) -> dict[str, Sensor]:
    """For the gaps of a wide table that no census can measure. In a simulation they are at hand."""
    sensors = dict(sensors)
    for name, sensor in sensors.items():
        if sensor.modality.columns and (present := training.present[name]).any():
            means = np.nan_to_num(column_means(training.values[name][present]))
            sensors[name] = sensor.model_copy(update={"usual": means.tolist()})
    return sensors


def _magnitude(held: HeldSamples, features: Features) -> float:
    validation = np.flatnonzero(np.array(held.table.splits) == "val")
    skipped = generator(0, "panel").permutation(validation)[_DIGESTED_VALIDATION:]
    by_row = sum(np.nansum(np.abs(values), 1, float) for values in features.values.values())
    return float(np.sum(by_row, where=~np.isin(held.rows, skipped)))

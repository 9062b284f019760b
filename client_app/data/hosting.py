"""Which samples a node holds: a real device's own, or a share of a simulated fleet's."""

from dataclasses import dataclass

import numpy as np

from fedweave_core.node_config import NodeConfig
from fedweave_core.readers import read_samples
from fedweave_core.samples import SampleTable
from fedweave_core.settings import Settings
from fedweave_core.simulation.partition import Partition, partition


@dataclass(frozen=True)
class HeldSamples:
    """The `rows` of `table` that are on this node, and the devices that own them."""

    table: SampleTable
    fleet: Partition
    rows: np.ndarray
    simulated: bool


def held_samples(settings: Settings, node: NodeConfig) -> HeldSamples:
    if node.data:
        table = read_samples(settings.model_copy(update={"data": node.data}), own_device=True)
        everything = np.ones((len(table), len(table.modalities)), bool)
        fleet = Partition([node.node_name], np.zeros(len(table), int), everything)
        return HeldSamples(table, fleet, np.arange(len(table)), simulated=False)
    table = read_samples(settings)
    fleet = partition(table, settings)
    hosts = np.where(fleet.owners >= 0, fleet.owners, np.arange(len(table))) % node.num_partitions
    return HeldSamples(table, fleet, np.flatnonzero(hosts == node.partition_id), simulated=True)

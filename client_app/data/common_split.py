"""All test samples of a simulation, for devices that have none of their own."""

import numpy as np

from client_app.data.extraction import extract_features
from client_app.data.hosting import held_samples
from client_app.data.local_data import LocalData
from fedweave_core.features import LabelledFeatures
from fedweave_core.node_config import NodeConfig
from fedweave_core.settings import Settings


def whole_test_split(data: LocalData, settings: Settings, node: NodeConfig) -> LabelledFeatures:
    """A node that holds only a share reads the rest, whose features the others have cached."""
    if node.num_partitions == 1:
        return data.splits["test"]
    held = held_samples(settings, node)
    rows = np.flatnonzero(np.array(held.table.splits) == "test")
    features = extract_features(held.table, rows.tolist(), models_dir=node.models_dir)
    labels, unused = np.array(held.table.labels)[rows], np.zeros(len(rows), int)
    return LabelledFeatures(features, labels, held.fleet.owners[rows], unused, unused)

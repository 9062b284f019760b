"""What each sample weighs, so that no unit of privacy weighs more than 1."""

import numpy as np

from client_app.data.hosting import HeldSamples
from fedweave_core.settings import PrivacyUnit


def unit_weights(held: HeldSamples, unit: PrivacyUnit) -> np.ndarray:
    """For each of the table's samples. Training and test are bounded apart, as their sums are."""
    table, owners = held.table, held.fleet.owners
    if unit == "sample":
        return np.full(len(table), 1 / table.overlap)
    assert table.recordings
    units = np.unique(table.recordings, return_inverse=True)[1]
    if unit == "device":  # a simulation's test samples may belong to none
        units = np.where(owners >= 0, owners, owners.max() + 1 + np.arange(len(table)))
    keys = 2 * units + (np.array(table.splits) == "test")
    return 1 / np.bincount(keys)[keys]

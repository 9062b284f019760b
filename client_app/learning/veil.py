"""Secret weights, for sums that would give a device away if one were subtracted from another."""

import hashlib

import numpy as np

from client_app.data.arrays import SampleArrays
from fedweave_core.protocol.policy import VEIL_RANGE


def class_weights(samples: SampleArrays, veil: str) -> np.ndarray:
    """A weight per sample: a secret one for each class on each device."""
    return veil_weights(samples.owners * (1 << 32) + samples.labels, samples.digests, veil)


def veil_weights(groups: np.ndarray, digests: np.ndarray, veil: str) -> np.ndarray:
    """A weight per sample, the same within each group, and 1 if `veil` is "".

    It follows from the content of the group's samples, which the server does not have. So
    asking again teaches the server nothing, and a simulation draws the same weights.
    """
    if not veil or not len(groups):
        return np.ones(len(groups))
    members = np.unique(groups, return_inverse=True)[1]
    secrets = np.zeros(members.max() + 1, "<u8")
    np.add.at(secrets, members, digests)
    draws = [hashlib.sha256(secret.tobytes() + veil.encode()).digest()[:8] for secret in secrets]
    return VEIL_RANGE ** (np.frombuffer(b"".join(draws), "<i8") / 2.0**63)[members]

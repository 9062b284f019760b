"""Secret choices, for sums that would otherwise give one device away.

Within a run they follow from the content of the samples, which the server does not have. So asking
again teaches the server nothing, and a simulation makes the same choices.
"""

import hashlib
from dataclasses import dataclass

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from client_app.data.arrays import SampleArrays, rows_by_owner
from fedweave_core.protocol.policy import MIN_SUMMED_SAMPLES, ROW_SPREAD, VEIL_RANGE


@dataclass(frozen=True)
class RowWeights:
    """Each run has its own secret, so no row cancels when two runs' totals are subtracted."""

    secret: bytes | None = None  # without one, every row weighs 1

    @property
    def heaviest(self) -> float:
        return 1 + ROW_SPREAD if self.secret else 1

    def __call__(self, digests: np.ndarray) -> np.ndarray:
        if not self.secret:
            return np.ones(len(digests))
        # One AES block for each digest is a keyed hash of all of them in a single call.
        blocks = Cipher(algorithms.AES(self.secret), modes.ECB()).encryptor()
        draws = np.frombuffer(blocks.update(digests.astype("<u8").repeat(2).tobytes()), "<i8")
        return 1 + ROW_SPREAD * draws[::2] / 2.0**63


def class_weights(samples: SampleArrays, veil: str) -> np.ndarray:
    """A weight per sample: a secret one for each class on each device."""
    return veil_weights(_class_groups(samples), samples.digests, veil)


def veil_weights(groups: np.ndarray, digests: np.ndarray, veil: str) -> np.ndarray:
    """A weight per sample, the same within each group, and 1 if `veil` is ""."""
    return VEIL_RANGE ** _draws(groups, digests, veil) if veil else np.ones(len(groups))


def lent_rows(samples: SampleArrays, among: np.ndarray, share: float) -> np.ndarray:
    """A secret part of each class on each device, `share` on average, and never one sample."""
    lent, rows = np.zeros(len(among), bool), np.flatnonzero(among)
    groups, digests = _class_groups(samples)[rows], samples.digests[rows]
    shares, luck = (_draws(groups, digests, purpose) + 1 for purpose in ("lend", "round"))
    for own in rows_by_owner(groups).values():
        pairs = int(share * shares[own[0]] * len(own) / MIN_SUMMED_SAMPLES + luck[own[0]] / 2)
        if (count := pairs * MIN_SUMMED_SAMPLES) < len(own):
            lent[rows[own[np.argsort(digests[own], kind="stable")[:count]]]] = True
    return lent


def _class_groups(samples: SampleArrays) -> np.ndarray:
    return samples.owners * (1 << 32) + samples.labels


def _draws(groups: np.ndarray, digests: np.ndarray, purpose: str) -> np.ndarray:
    """A number from -1 to 1 per sample, the same within each group."""
    names, members = np.unique(groups, return_inverse=True)
    secrets = np.zeros(len(names), "<u8")
    np.add.at(secrets, members, digests)
    draws = [hashlib.sha256(own.tobytes() + purpose.encode()).digest()[:8] for own in secrets]
    return np.frombuffer(b"".join(draws), "<i8")[members] / 2.0**63

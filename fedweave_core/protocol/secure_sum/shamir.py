"""Shamir's secret sharing, for many seeds at once. Each 16 bits are shared modulo a prime."""

import math
import secrets
from collections.abc import Mapping, Sequence

import numpy as np

SEED_BYTES = 32
LIMBS = SEED_BYTES // 2
_PRIME = 65_537


def as_limbs(seeds: Sequence[bytes]) -> np.ndarray:
    return np.frombuffer(b"".join(seeds), "<u2").reshape(-1, LIMBS).astype(np.uint32)


def as_seed(limbs: np.ndarray) -> bytes:
    return limbs.astype("<u2").tobytes()


def split(limbs: np.ndarray, holders: int, threshold: int) -> np.ndarray:
    """A share of `limbs` for each holder. Fewer than `threshold` of them say nothing."""
    random = np.frombuffer(secrets.token_bytes(8 * (threshold - 1) * limbs.size), np.uint64)
    coefficients = np.vstack([limbs.ravel(), (random % _PRIME).reshape(-1, limbs.size)])
    powers = [[pow(x, n, _PRIME) for n in range(threshold)] for x in range(1, holders + 1)]
    shares = np.array(powers, np.uint64) @ coefficients % _PRIME
    return shares.astype(np.uint32).reshape(holders, *limbs.shape)


def join(shares: Mapping[int, np.ndarray]) -> np.ndarray:
    """The limbs behind a threshold of shares, keyed by their holder's position."""
    total = np.zeros(next(iter(shares.values())).shape, np.int64)
    for holder, share in shares.items():
        others = [other for other in shares if other != holder]
        lagrange = math.prod((other + 1) * pow(other - holder, -1, _PRIME) for other in others)
        total += share.astype(np.int64) * (lagrange % _PRIME)
    return total % _PRIME

"""Fixed-point numbers modulo 2**128. A vector is uint64, one row of (low, high) per entry."""

from collections.abc import Iterator

import numpy as np

FRACTION_BITS = 58  # steps of 3.5e-18, and a total of up to 5.9e20

_CHUNK = 1 << 14  # entries; temporaries stay in the processor's cache
_LIMB = 2.0**64


def chunks(length: int) -> Iterator[slice]:
    """Slices that cover `length` entries."""
    return (slice(start, min(start + _CHUNK, length)) for start in range(0, length, _CHUNK))


def largest_addend(addends: int) -> float:
    """The magnitude below which this many values cannot overflow."""
    return 2.0 ** (127 - FRACTION_BITS) / addends * (1 - 1e-9)


def encode(values: np.ndarray) -> np.ndarray:
    """Ring entries for float64 values within `largest_addend`."""
    steps = np.rint(np.abs(values) * 2.0**FRACTION_BITS)
    high = np.floor(steps / _LIMB)
    entries = np.stack([steps - high * _LIMB, high], axis=1).astype(np.uint64)
    return _negated_where(values < 0, entries)


def decode(entries: np.ndarray) -> np.ndarray:
    """The inverse of `encode`."""
    negative = entries[:, 1] >= np.uint64(1 << 63)
    low, high = _negated_where(negative, entries).T
    return (high * _LIMB + low) * np.where(negative, -1.0, 1.0) * 2.0**-FRACTION_BITS


def add(total: np.ndarray, entries: np.ndarray) -> None:
    """Add `entries` to `total` in place."""
    total += entries
    total[:, 1] += total[:, 0] < entries[:, 0]


def subtract(total: np.ndarray, entries: np.ndarray) -> None:
    """Subtract `entries` from `total` in place."""
    total[:, 1] -= total[:, 0] < entries[:, 0]
    total -= entries


def _negated_where(chosen: np.ndarray, entries: np.ndarray) -> np.ndarray:
    negated = np.zeros_like(entries)
    subtract(negated, entries)
    return np.where(chosen[:, None], negated, entries)

"""Vectors as fixed-point numbers modulo 2**32 or 2**64, and the masks that hide them."""

import math
from collections.abc import Iterable
from typing import Literal

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms

from fedweave_core.protocol.record import Record

CHECK_ENTRIES = 2  # zeros at the end of every input. If a mask fails to cancel, they are noise.

_FINER = 2.0**14  # leaves room for the rounding errors of 65,000 nodes
_CHUNK = 1 << 16  # entries; a piece stays in the processor's cache while all masks pass over it


class Slot(Record):
    """One vector to be summed. No entry of an honest total exceeds `bound`."""

    name: str
    length: int
    bound: float
    bits: Literal[32, 64] = 64
    precise: int = 0  # leading entries whose rounding error is summed too, in finer steps

    @property
    def dtype(self) -> str:
        return f"uint{self.bits}"

    @property
    def size(self) -> int:
        """Of the encoded vector."""
        return self.length + self.precise + CHECK_ENTRIES

    @property
    def nbytes(self) -> int:
        return self.size * self.bits // 8

    @property
    def step(self) -> float:
        """A power of two, so that whole numbers stay exact. Half the ring is out of bounds."""
        return 2.0 ** (math.ceil(math.log2(self.bound)) + 2 - self.bits)

    def encode(self, values: np.ndarray) -> np.ndarray:
        if values.shape != (self.length,) or not abs(values).max(initial=0) <= self.bound:
            raise ValueError(f"'{self.name}' has the wrong length, or is out of bounds")
        entries = np.zeros(self.size, f"int{self.bits}")
        np.rint(values / self.step, out=entries[: self.length], casting="unsafe")
        rest = values[: self.precise] / self.step - entries[: self.precise]
        entries[self.length : -CHECK_ENTRIES] = np.rint(rest * _FINER)
        return entries.view(self.dtype)

    def decode(self, entries: np.ndarray) -> np.ndarray:
        """Raises ValueError for a total that honest nodes cannot have made."""
        if entries[-CHECK_ENTRIES:].any():
            raise ValueError("its masks did not cancel")
        signed = entries.view(f"int{self.bits}")
        values = signed[: self.length] * self.step
        values[: self.precise] += signed[self.length : -CHECK_ENTRIES] * (self.step / _FINER)
        if abs(values).max(initial=0) > self.bound:
            raise ValueError("it is out of bounds")
        return values


def apply_masks(entries: np.ndarray, added: Iterable[bytes], subtracted: Iterable[bytes]) -> None:
    """Add or subtract, in place, the ChaCha20 stream of each seed."""
    # A seed serves one stream only, so the nonce can be fixed.
    streams = [
        (operation, Cipher(algorithms.ChaCha20(seed, bytes(16)), mode=None).encryptor())
        for operation, seeds in ((np.add, added), (np.subtract, subtracted))
        for seed in seeds
    ]
    for first in range(0, len(entries), _CHUNK):
        piece = entries[first : first + _CHUNK]
        zeros, mask = bytes(piece.nbytes), np.empty_like(piece)
        for operation, stream in streams:
            stream.update_into(zeros, mask.data.cast("B"))
            operation(piece, mask, out=piece)

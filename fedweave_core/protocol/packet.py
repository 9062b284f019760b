"""What travels between server and node: a JSON header and named arrays, in one flat buffer."""

import json
import math
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

_ALIGNMENT = 64
_DTYPES = ("float32", "float64", "int64", "uint64", "uint32", "uint8", "bool")


@dataclass(frozen=True)
class Packet:
    """One request or reply. Decoded arrays are read-only views of the buffer."""

    header: dict[str, Any]
    arrays: dict[str, np.ndarray] = field(default_factory=dict)

    def to_bytes(self) -> bytes:
        """The packet as one buffer. Each array is copied exactly once."""
        index = [(name, array.dtype.name, array.shape) for name, array in self.arrays.items()]
        head = json.dumps([self.header, index]).encode()
        parts: list[Any] = [len(head).to_bytes(8, "little"), head, _padding(8 + len(head))]
        for array in self.arrays.values():
            parts += [np.ascontiguousarray(array).reshape(-1).data, _padding(array.nbytes)]
        return b"".join(parts)

    @classmethod
    def from_bytes(cls, buffer: bytes) -> Self:
        """Decode `to_bytes`. Raises ValueError for anything else."""
        offset = 8 + int.from_bytes(buffer[:8], "little")
        arrays = {}
        try:
            header, index = json.loads(buffer[8:offset])
            for name, dtype, shape in index:
                if dtype not in _DTYPES or any(size < 0 for size in shape):
                    raise ValueError(f"array '{name}' is {dtype} {shape}")
                offset += -offset % _ALIGNMENT
                arrays[name] = np.frombuffer(buffer, dtype, math.prod(shape), offset).reshape(shape)
                offset += arrays[name].nbytes
            return cls({**header}, arrays)
        except (TypeError, OverflowError, RecursionError) as error:
            raise ValueError(f"not a packet: {error}") from error

    def under(self, prefix: str) -> dict[str, np.ndarray]:
        """The arrays named `prefix/...`, without the prefix."""
        head = f"{prefix}/"
        return {n.removeprefix(head): a for n, a in self.arrays.items() if n.startswith(head)}


def prefixed(prefix: str, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Name each array `prefix/name`."""
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def _padding(length: int) -> bytes:
    return bytes(-length % _ALIGNMENT)

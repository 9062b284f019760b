"""Typed values that travel. Their arrays stay binary, and the rest is JSON."""

from typing import Annotated, Any, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, InstanceOf

from fedweave_core.protocol.packet import Packet

NdArray = Annotated[np.ndarray, InstanceOf()]

_ARRAY = "\0"  # the key that stands for an array in the JSON; no name can be this


class Record(BaseModel):
    """A value that is checked against its type when it arrives."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    def to_bytes(self) -> bytes:
        arrays: dict[str, np.ndarray] = {}

        def set_aside(value: Any) -> Any:
            if isinstance(value, np.ndarray):
                arrays[name := str(len(arrays))] = value
                return {_ARRAY: name}
            if isinstance(value, dict):
                return {key: set_aside(item) for key, item in value.items()}
            return list(map(set_aside, value)) if isinstance(value, list | tuple) else value

        return Packet(set_aside(self.model_dump()), arrays).to_bytes()

    @classmethod
    def from_bytes(cls, buffer: bytes) -> Self:
        """Raises ValueError for anything but such a value."""
        packet = Packet.from_bytes(buffer)

        def put_back(value: Any) -> Any:
            if isinstance(value, dict):
                if _ARRAY in value:
                    return packet.arrays.get(str(value[_ARRAY]))
                return {key: put_back(item) for key, item in value.items()}
            return list(map(put_back, value)) if isinstance(value, list) else value

        try:
            return cls.model_validate(put_back(packet.header))
        except RecursionError as error:
            raise ValueError("it nests too deeply") from error


def checked_array(
    array: np.ndarray | None,
    name: str,
    shape: tuple[int, ...],
    *,
    dtype: str | None = None,
    within: tuple[float, float] | None = None,
) -> np.ndarray:
    """`array`, or a ValueError that says how it differs from what was asked for."""
    if array is None or array.shape != shape or array.dtype != (dtype or array.dtype):
        raise ValueError(f"its {name} are missing or have the wrong shape")
    if within and not ((array >= within[0]) & (array <= within[1])).all():
        raise ValueError(f"its {name} hold NaN or impossible values")
    return array

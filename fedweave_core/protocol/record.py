"""Typed values that travel. Their arrays stay binary, and the rest is JSON."""

from collections.abc import Collection, Mapping
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, InstanceOf

from fedweave_core.protocol.packet import Packet

NdArray = Annotated[np.ndarray, InstanceOf()]

_ARRAY = "\0"  # the key that stands for an array in the JSON; no name can be this


class MissingArrayError(ValueError):
    """An array is neither in the buffer nor among those that were kept."""


class Record(BaseModel):
    """A value that is checked against its type when it arrives."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    def to_bytes(self, kept: Mapping[int, str] = {}, held: Collection[str] = ()) -> bytes:
        """`kept` names, by their `id`, arrays for the receiver to keep. It has those in `held`."""
        arrays: dict[str, np.ndarray] = {}

        def set_aside(value: Any) -> Any:
            if isinstance(value, np.ndarray):
                if (name := kept.get(id(value), str(len(arrays)))) not in held:
                    arrays[name] = value
                return {_ARRAY: name}
            if isinstance(value, dict):
                return {key: set_aside(item) for key, item in value.items()}
            return list(map(set_aside, value)) if isinstance(value, list | tuple) else value

        return Packet(set_aside(self.model_dump()), arrays).to_bytes()

    @classmethod
    def from_bytes(cls, buffer: bytes, kept: dict[str, np.ndarray] | None = None) -> Self:
        """Raises ValueError for anything but such a value.

        `kept` supplies the arrays that were left out, and then holds those that this value keeps.
        """
        packet, to_keep = Packet.from_bytes(buffer), {}
        arrays = (kept or {}) | packet.arrays

        def array(name: str) -> np.ndarray:
            if name not in arrays:
                raise MissingArrayError(f"the array '{name:.80}' is missing")
            if not name.isdigit():
                to_keep[name] = arrays[name]
            return arrays[name]

        def put_back(value: Any) -> Any:
            if isinstance(value, dict):
                if _ARRAY in value:
                    return array(str(value[_ARRAY]))
                return {key: put_back(item) for key, item in value.items()}
            return list(map(put_back, value)) if isinstance(value, list) else value

        try:
            content = put_back(packet.header)
        except RecursionError as error:
            raise ValueError("it nests too deeply") from error
        if to_keep and kept is not None:
            kept.clear()
            kept.update(to_keep)
        return cls.model_validate(content)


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

"""Stored arrays: `model.safetensors` and checkpoints. `docs/runs.md` describes them."""

import hashlib
import json
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors
import safetensors.numpy

from fedweave_core.errors import RunError
from fedweave_core.protocol.familiar import Familiar
from fedweave_core.protocol.model_spec import ModelSpec
from fedweave_core.protocol.packet import Packet, prefixed
from fedweave_core.protocol.start import Start
from fedweave_core.stored.run_layout import MODEL_FILE

FORMAT_VERSION = 1


class DamagedFileError(RunError):
    """A stored file is cut short or changed."""


def encode_stored(content: Packet) -> bytes:
    """A safetensors file with the header as JSON, the format version and a checksum."""
    arrays = {name: np.require(array, requirements="C") for name, array in content.arrays.items()}
    header = json.dumps(content.header)
    stamp = {"format_version": FORMAT_VERSION, "crc32": _checksum(header, arrays), "header": header}
    return safetensors.numpy.save(arrays, {"fedweave": json.dumps(stamp)})


def read_stored(path: Path) -> Packet:
    """The inverse of `encode_stored`."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            stamp = json.loads(file.metadata()["fedweave"])
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if stamp["format_version"] > FORMAT_VERSION:
            raise RunError(f"{path} was written by a newer fedweave. Upgrade to open it.")
        if stamp["crc32"] != _checksum(stamp["header"], arrays):
            raise ValueError("its checksum is wrong")
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise DamagedFileError(f"{path} is damaged: {error}") from error
    return Packet(json.loads(stamp["header"]), arrays)


def file_hash(path: Path) -> str:
    """The SHA-256 by which a model is known in a fleet. "" if there is no such file."""
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.exists() else ""


def _checksum(header: str, arrays: dict[str, Any]) -> int:
    checksum = zlib.crc32(header.encode())
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name], zlib.crc32(name.encode(), checksum))
    return checksum


@dataclass(frozen=True)
class StoredModel:
    """All that prediction needs."""

    spec: ModelSpec
    start: Start
    models: dict[str, np.ndarray]  # flat weights by modality set
    familiar: dict[str, Familiar] = field(default_factory=dict)  # by sensor; optional in the format

    def to_packet(self) -> Packet:
        header = {
            "blueprint": self.spec.model_dump(mode="json", exclude_none=True),
            "models": list(self.models),
        }
        arrays = prefixed("foundation", dict(self.start)) | prefixed("models", self.models)
        for name, own in self.familiar.items():
            arrays |= prefixed(f"familiar/{name}", dict(own))
        return Packet(header, arrays)

    def to_file(self) -> bytes:
        return encode_stored(self.to_packet())

    @classmethod
    def from_packet(cls, packet: Packet) -> Self:
        start = packet.under("foundation")
        start.setdefault("reach", np.full_like(start["centre"], np.inf))  # optional in the format
        spec = ModelSpec.model_validate(packet.header["blueprint"])
        familiar = {name: packet.under(f"familiar/{name}") for name in spec.sensors}
        return cls(
            spec,
            Start.model_validate(start),
            {name: packet.arrays[f"models/{name}"] for name in packet.header["models"]},
            {name: Familiar.model_validate(own) for name, own in familiar.items() if own},
        )

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder if folder.is_file() else folder / MODEL_FILE
        if not path.is_file():
            raise RunError(
                f"There is no {MODEL_FILE} in {folder}. Pass the folder of a finished run; "
                "finish an interrupted one with `fedweave run --resume --out DIR`."
            )
        return cls.from_packet(read_stored(path))

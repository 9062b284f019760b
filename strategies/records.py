"""Between Flower's records and flat vectors."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from logging import WARNING
from typing import Protocol, runtime_checkable

import numpy as np
from flwr.app import Array, ArrayRecord, Message
from flwr.common import log

from fedweave_core.modality_sets import SHARED
from fedweave_core.protocol.declaration import MAX_SAMPLES

WEIGHTS = "weights"  # the one array of fedweave's own models
SAMPLES = "num-examples"
SEPARATOR = "//"  # between a model's modality set and the name of its array

State = dict[str, np.ndarray]


@runtime_checkable
class Resumable(Protocol):
    """A strategy that remembers something between rounds. Save and restore `state`."""

    state: State


@dataclass(frozen=True)
class Update:
    """A client's weights after local training."""

    node: int
    weights: np.ndarray
    samples: float


class Template:
    """The names, shapes and types of a model's arrays."""

    def __init__(self, arrays: Mapping[str, Array]) -> None:
        self.specs = {key: (tuple(array.shape), array.dtype) for key, array in arrays.items()}
        self.slices, self.size = {}, 0
        for key, (shape, _) in self.specs.items():
            self.slices[key] = slice(self.size, self.size + math.prod(shape))
            self.size += math.prod(shape)

    @property
    def statistics(self) -> list[slice]:
        """Counters and running statistics. They are averaged, never extrapolated."""
        return [
            self.slices[key]
            for key, (_, dtype) in self.specs.items()
            if not dtype.startswith("float") or "running_" in key
        ]

    def flatten(self, arrays: Mapping[str, Array]) -> np.ndarray:
        parts = [arrays[key].numpy().reshape(-1) for key in self.specs]
        flat = parts[0] if len(parts) == 1 else np.concatenate(parts)
        return flat.astype(np.result_type(flat.dtype, np.float32), copy=False)

    def unflatten(self, flat: np.ndarray) -> dict[str, Array]:
        arrays = {}
        for key, (shape, dtype) in self.specs.items():
            values = flat[self.slices[key]]
            values = values if dtype.startswith("float") else values.round()
            arrays[key] = Array(values.astype(dtype, copy=False).reshape(shape))
        return arrays

    def read(self, reply: Message, samples_key: str) -> Update:
        """Raises ValueError, with the reason, for a reply that would harm the model."""
        if reply.has_error():
            raise ValueError(reply.error.reason)
        arrays = next(iter(reply.content.array_records.values()), ArrayRecord())
        shapes = {key: tuple(array.shape) for key, array in arrays.items()}
        if shapes != {key: shape for key, (shape, _) in self.specs.items()}:
            raise ValueError("its weights have the wrong names or shapes")
        counts = [m[samples_key] for m in reply.content.metric_records.values() if samples_key in m]
        samples = check_samples(counts[0] if counts else None)
        return Update(reply.metadata.src_node_id, check_finite(self.flatten(arrays)), samples)

    def read_all(self, replies: Iterable[Message], samples_key: str) -> list[Update]:
        """The usable replies, in an order that does not depend on their arrival."""
        updates = []
        for reply in replies:
            try:
                updates.append(self.read(reply, samples_key))
            except ValueError as reason:
                log(WARNING, "Dropped node %d's reply: %s", reply.metadata.src_node_id, reason)
        return sorted(updates, key=lambda update: update.node)


def split_models(arrays: Mapping[str, Array]) -> dict[str, dict[str, Array]]:
    """The models in a record: arrays named `set//array`, or else one shared model."""
    models: dict[str, dict[str, Array]] = {}
    for key, array in arrays.items():
        name, _, own_key = key.rpartition(SEPARATOR)
        models.setdefault(name or SHARED, {})[own_key] = array
    return models


def join_models(models: Mapping[str, Mapping[str, Array]]) -> ArrayRecord:
    """The inverse of `split_models`."""
    return ArrayRecord(
        {
            key if name == SHARED else f"{name}{SEPARATOR}{key}": array
            for name, arrays in models.items()
            for key, array in arrays.items()
        }
    )


def check_samples(samples: object) -> float:
    if not isinstance(samples, int | float) or not 0 < samples <= MAX_SAMPLES:
        raise ValueError(f"its sample count, {samples!r:.40}, is impossible")
    return samples


def check_finite(weights: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore", invalid="ignore"):
        if not np.isfinite(weights @ weights):
            raise ValueError("its weights hold NaN or overflow")
    return weights

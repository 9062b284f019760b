"""The model that a fleet agrees on, without its weights."""

from collections.abc import Iterable, Sequence
from statistics import median_low
from typing import Self

import numpy as np
from pydantic import Field

from fedweave_core.modality import Modality
from fedweave_core.protocol.record import Record

MAX_CLASSES = 2000
MAX_FEATURES = 65_536


class Recordings(Record):
    """What a signal's samples in the fleet are like, rare ones aside."""

    usual_steps: int = Field(gt=0)
    fewest_steps: int = Field(gt=0)
    lowest_rate: float | None = None  # at which they were recorded; at most the modality's own
    can_be_flat: bool  # constant in every channel

    @classmethod
    def of_all(cls, some: Sequence[Self]) -> Self:
        return cls(
            usual_steps=median_low(own.usual_steps for own in some),
            fewest_steps=min(own.fewest_steps for own in some),
            lowest_rate=min((own.lowest_rate for own in some if own.lowest_rate), default=None),
            can_be_flat=any(own.can_be_flat for own in some),
        )


class Sensor(Record):
    """A modality, with the features that its extractor gives."""

    modality: Modality
    features: int = Field(gt=0, le=MAX_FEATURES)
    fingerprint: str
    usual: list[float] | None = None  # what stands in for a wide table's empty cells
    recordings: Recordings | None = None


class ModelSpec(Record):
    """All that is needed, besides the weights, to build the model and feed it."""

    classes: list[str]
    sensors: dict[str, Sensor]
    head: str
    width: int
    tokens: int
    masking: bool
    label: str | None = None  # the heading of the labels, if the experiment named one

    @property
    def modalities(self) -> list[str]:
        return list(self.sensors)

    @property
    def columns(self) -> dict[str, slice]:
        """Where each modality lies when all features stand side by side."""
        columns, offset = {}, 0
        for name, sensor in self.sensors.items():
            columns[name] = slice(offset, offset + sensor.features)
            offset += sensor.features
        return columns

    @property
    def features(self) -> int:
        return sum(sensor.features for sensor in self.sensors.values())

    def columns_of(self, modalities: Iterable[str]) -> np.ndarray:
        return np.r_[tuple(self.columns[name] for name in modalities)]

    def places_of(self, modalities: Iterable[str]) -> list[int]:
        return [self.modalities.index(name) for name in modalities]

"""Score the chosen model on test samples."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from fedweave_core.intervals import Moments, can_be_moments
from fedweave_core.protocol.declaration import MAX_SAMPLES, Count
from fedweave_core.protocol.messages.base import Contribution, SumRequest
from fedweave_core.protocol.messages.train import check_tallies
from fedweave_core.protocol.record import NdArray, checked_array
from fedweave_core.protocol.secure_sum.ring import Slot
from fedweave_core.protocol.start import Start

CONFUSION = "confusion"
COMMON = ""  # the owner of test samples that belong to no device

# What is measured, besides each modality set.
EVERYTHING = "all"  # each sample with all that it has
OWN = "own"  # each sample with the modalities of its device


def with_set(name: str) -> str:
    """The samples that have all of a set's modalities, with just those."""
    return f"set/{name}"


def with_sensor(name: str) -> str:
    """The samples that have this modality and another, with all that they have."""
    return f"with/{name}"


def gain_of(name: str) -> str:
    """The same samples' hits with this modality, less those without it."""
    return f"gain/{name}"


class Scored(Contribution):
    """What is counted by class is in the addends. A device's own scores name no class."""

    owners: list[str]  # the devices here that have test samples, or COMMON
    moments: NdArray  # by owner and measure
    macro_f1: NdArray  # by owner and measure; 0 for a sensor's two measures
    unscored: Count  # test samples of classes that the run has never heard of


class ScoreModel(SumRequest[Scored]):
    """A slot for the confusion matrix, and one for the tally of each modality set."""

    reply_type = Scored

    start: Start
    models: dict[str, NdArray]
    sets: dict[str, str]  # each with its veil; "" for none
    left_out: list[str]  # classes that the model lacks. Their test samples count as errors.

    @property
    def classes(self) -> list[str]:
        return list(dict.fromkeys(self.spec.classes + self.left_out))

    @property
    def measures(self) -> list[str]:
        sensors = self.spec.modalities if len(self.spec.modalities) > 1 else []
        paired = [measure(name) for name in sensors for measure in (with_sensor, gain_of)]
        return [EVERYTHING, OWN, *map(with_set, self.sets), *paired]

    def confusion_slot(self) -> Slot:
        return Slot(name=CONFUSION, length=len(self.classes) ** 2, bound=2.0**30, bits=32)

    def set_slot(self, name: str) -> Slot:
        return Slot(name=with_set(name), length=3 * len(self.classes), bound=2.0**32)

    def lasting(self) -> Iterable[np.ndarray]:
        return *dict(self.start).values(), *self.models.values()

    def read(self, reply: Any) -> Scored:
        scored = super().read(reply)
        shape = (len(scored.owners), len(self.measures))
        checked_array(scored.macro_f1, "scores", shape, within=(0, 1))
        most = float(MAX_SAMPLES) ** 2
        checked_array(
            scored.moments, "moments", (*shape, len(Moments._fields)), within=(-most, most)
        )
        gains = np.isin(self.measures, list(map(gain_of, self.spec.modalities)))
        if not can_be_moments(scored.moments) or (scored.moments[:, ~gains] < 0).any():
            raise ValueError("no test samples can have given its scores")
        return scored

    def check_total(self, name: str, total: np.ndarray) -> None:
        super().check_total(name, total)
        if name != CONFUSION:
            check_tallies(total.reshape(3, -1))

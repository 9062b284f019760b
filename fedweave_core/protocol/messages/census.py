"""The first, small sum: the fleet's classes, and the mean and spread of each feature."""

from typing import Literal

import numpy as np
from pydantic import Field

from fedweave_core.protocol import name_table
from fedweave_core.protocol.messages.base import Contribution, SumRequest
from fedweave_core.protocol.record import Record
from fedweave_core.protocol.secure_sum.ring import Slot
from fedweave_core.samples import Split

CLASSES = "classes"
LARGEST_FEATURE = 2.0**60
_SCALE = "scale/"

# Nothing is known of the features' size yet, so each number travels as whole digits of these.
_DIGITS = 2.0 ** np.arange(128, -97, -32)


class Selection(Record):
    """The samples that have all of `having`, but not all of `short_of`."""

    splits: list[Split]
    having: list[str] = Field(default_factory=list)
    short_of: list[str] | None = None
    kind: Literal["real", "completed", "any"] = "real"  # of the modalities in `having`


class Census(SumRequest[Contribution]):
    """Its `spec` needs no classes.

    For each class, a node counts each selection.
    A count is exact while it is small, and otherwise a random number that is not small.
    """

    selections: dict[str, Selection]
    # The modalities to measure, and the samples that a device needs for its part to count.
    scales: dict[str, int]

    def class_slot(self) -> Slot:
        length = name_table.table_length(len(self.selections))
        return Slot(name=CLASSES, length=length, bound=name_table.BOUND)

    def scale_slot(self, modality: str) -> Slot:
        length = (self.weights_of(modality) + 2 * self.spec.sensors[modality].features) * len(
            _DIGITS
        )
        return Slot(name=_SCALE + modality, length=length, bound=name_table.BOUND)

    def weights_of(self, modality: str) -> int:
        """A wide table has a weight for each column, since any of its cells may be empty."""
        sensor = self.spec.sensors[modality]
        return sensor.features if sensor.modality.columns else 1

    def check_total(self, name: str, total: np.ndarray) -> None:
        if name == CLASSES:
            super().check_total(name, total)
            return
        count, sums, squares = read_scale(total, self.weights_of(name.removeprefix(_SCALE)))
        if (
            count.min() < 0
            or count.max() <= 0
            or (sums**2 > count * squares * (1 + 1e-6) + 1e-20).any()
        ):
            raise ValueError("no samples have such a mean and spread")


def write_scale(count: np.ndarray, sums: np.ndarray, squares: np.ndarray) -> np.ndarray:
    rest, digits = np.concatenate([count, sums, squares]), []
    for unit in _DIGITS:
        digits.append(np.trunc(rest / unit))
        rest = rest - digits[-1] * unit
    return np.concatenate(digits)


def read_scale(total: np.ndarray, weights: int) -> list[np.ndarray]:
    """So many weights of the samples, and each feature's sum and sum of squares."""
    numbers = _DIGITS @ total.reshape(len(_DIGITS), -1)
    return [numbers[:weights], *numbers[weights:].reshape(2, -1)]

"""Ask for the sums of a node's training features."""

from typing import Any

import numpy as np

from fedweave_core.protocol.messages.base import DataRequest
from fedweave_core.protocol.moments import Plan
from fedweave_core.protocol.packet import Packet
from fedweave_core.protocol.record import NdArray, Record, checked_array

_LARGEST = float(np.finfo(float).max)


class SumStep(Record):
    """One step of the secure sum, in either direction."""

    header: dict[str, Any]
    arrays: dict[str, NdArray]

    @property
    def packet(self) -> Packet:
        return Packet(self.header, self.arrays)


class Summed(Record):
    """The node's step of the secure sum, or else its plain sums."""

    step: SumStep | None = None
    sums: NdArray | None = None


class SumStatistics(DataRequest[Summed]):
    """With a `step`, the sums go through the secure sum."""

    plan: Plan
    planned_for: str  # the revision of the node's data
    step: SumStep | None = None

    def read(self, reply: Any) -> Summed:
        summed = Summed.model_validate(reply)
        if not self.step:
            shape = (self.plan.length,)
            checked_array(summed.sums, "statistics", shape, within=(-_LARGEST, _LARGEST))
        elif not summed.step:
            raise ValueError("it left the secure sum")
        return summed

"""Count how far the fleet's own samples lie from its usual ones, without their classes."""

from fedweave_core.protocol.familiar import EDGES, Familiar
from fedweave_core.protocol.messages.base import Contribution, SumRequest
from fedweave_core.protocol.secure_sum.ring import Slot


class Calibrate(SumRequest[Contribution]):
    """A slot for each sensor, with two histograms of its training and validation samples."""

    sensors: dict[str, Familiar]

    def slot(self, sensor: str) -> Slot:
        return Slot(name=sensor, length=2 * (len(EDGES) + 1), bound=2.0**36)

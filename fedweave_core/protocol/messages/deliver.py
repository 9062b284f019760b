"""Give a device the model to keep."""

from typing import Any

from fedweave_core.protocol.messages.base import Request
from fedweave_core.protocol.messages.inquire import Holding, Inquire
from fedweave_core.protocol.record import NdArray


class Deliver(Request[Holding]):
    """A device switches only once the model has loaded and predicted there."""

    model: NdArray  # the bytes of the model file
    # The SHA-256 of this run's first model. If the device has that, it keeps no copy of it.
    replaces: str = ""
    then: Inquire

    def read(self, reply: Any) -> Holding:
        return Holding.model_validate(reply)

"""Give a device the model to keep."""

from typing import Any

from pydantic import Field

from fedweave_core.protocol.messages.base import Request
from fedweave_core.protocol.record import NdArray, Record


class Delivered(Record):
    """The model is on the device's disk."""

    name: str = Field(max_length=200)
    personalised: bool = False  # whether a personal model of it is there too


class Deliver(Request[Delivered]):
    """A device takes the model even if it cannot read its own data."""

    model: NdArray  # the bytes of the model file
    # The SHA-256 of this run's first model. If the device has that, it keeps no copy of it.
    replaces: str = ""
    personal: bool = True  # False takes away any personal model

    def read(self, reply: Any) -> Delivered:
        return Delivered.model_validate(reply)

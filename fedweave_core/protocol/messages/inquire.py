"""Ask a device which model it holds."""

from typing import Any

from pydantic import Field

from fedweave_core.protocol.messages.base import Request
from fedweave_core.protocol.privacy.spending import Spending
from fedweave_core.protocol.record import Record


class Holding(Record):
    """What is on the device's disk now."""

    name: str = Field(max_length=200)
    sha256: str = Field(max_length=64)  # of its model file; "" if it has none
    personalised: bool = False  # whether a personal model of it is there too
    light: bool = False
    problem: str = Field("", max_length=1000)  # why it did not take the model that it was given
    privacy: Spending | None = None
    ledger_problem: str = Field("", max_length=1000)


class Inquire(Request[Holding]):
    """The device first deletes what it should no longer have. None of this reads its data."""

    personal: bool = True  # False takes away any personal model
    runs: list[str] | None = None  # whose notes it still needs; None for all
    models: list[str] | None = None  # the SHA-256 of those that it may keep a copy of; None for all

    def read(self, reply: Any) -> Holding:
        return Holding.model_validate(reply)

"""Ask a node what it holds. Its declaration comes with the answer."""

from typing import Any

from fedweave_core.protocol.messages.base import Request
from fedweave_core.protocol.record import Record


class Greeted(Record):
    """The node's features are ready."""


class Greet(Request[Greeted]):
    """The first request of a run, which sets the node to reading its data."""

    def read(self, reply: Any) -> Greeted:
        return Greeted.model_validate(reply)

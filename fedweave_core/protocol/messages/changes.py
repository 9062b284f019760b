"""Ask a device how much its data has changed since a run."""

from typing import Any

from pydantic import Field

from fedweave_core.protocol.declaration import Count
from fedweave_core.protocol.lineage import Origin
from fedweave_core.protocol.messages.base import Request
from fedweave_core.protocol.record import Record


class Changes(Record):
    """It names no class."""

    samples: Count = 0
    changed: Count = 0  # new, deleted or relabelled
    novel: bool = False  # some of those have a class or a sensor that the run's model lacks
    problem: str = Field("", max_length=1000)  # why it cannot read its data


class CountChanges(Request[Changes]):
    """The device compares content, and extracts nothing."""

    since: Origin

    def read(self, reply: Any) -> Changes:
        return Changes.model_validate(reply)

"""A run's place among the runs of a fleet that keeps learning."""

from typing import Annotated

from pydantic import Field

from fedweave_core.protocol.model_spec import ModelSpec
from fedweave_core.protocol.record import Record
from fedweave_core.protocol.split_choice import SplitChoice

RunName = Annotated[str, Field(min_length=1, max_length=300)]


class Lineage(Record):
    """Rides on each call of a supervised run."""

    run: RunName  # devices note under it which samples they had
    repeats: bool  # an earlier run has summed these devices, so they weigh their rows secretly


class Origin(Record):
    """All that a device needs to read its data as the run of some model did."""

    run: RunName
    settings: str  # as JSON
    split: SplitChoice | None
    spec: ModelSpec

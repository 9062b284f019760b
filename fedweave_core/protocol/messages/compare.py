"""Score a candidate and the fleet's current model on test rows that neither has learned from."""

from collections.abc import Iterable
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from fedweave_core.protocol.declaration import Count
from fedweave_core.protocol.lineage import Origin
from fedweave_core.protocol.messages.base import Request
from fedweave_core.protocol.record import NdArray, Record
from fedweave_core.protocol.start import Start

Share = Annotated[float, Field(ge=0, le=1)]


class Entrant(Record):
    """One of the two models. They may differ in sensors, extractors, windows and classes."""

    origin: Origin
    start: Start
    models: dict[str, NdArray]


class Result(Record):
    """How one model did on one device. It names no class."""

    samples: Count = 0
    accuracy: Share = 0.0
    macro_f1: Share = 0.0


class Compared(Record):
    """A sample of a class or a sensor that a model lacks counts as its error."""

    name: str = Field(max_length=200)
    current: Result = Result()
    candidate: Result = Result()
    rows: Count = 0  # of the manifest, that their samples are cut from
    problem: str = Field("", max_length=1000)  # why it has no results


class Compare(Request[Compared]):
    """The device reads its data anew, as each model's run would."""

    current: Entrant
    candidate: Entrant

    def lasting(self) -> Iterable[np.ndarray]:
        return *dict(self.candidate.start).values(), *self.candidate.models.values()

    def read(self, reply: Any) -> Compared:
        return Compared.model_validate(reply)

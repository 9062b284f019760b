"""Ask each device for its training loss. FedCor picks its devices by these."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from fedweave_core.protocol.messages.base import DataRequest
from fedweave_core.protocol.record import NdArray, Record
from fedweave_core.protocol.start import Start


class Probed(Record):
    """The mean loss of each device that has samples."""

    losses: dict[str, float]


class Probe(DataRequest[Probed]):
    """For all of a node's devices."""

    start: Start
    models: dict[str, NdArray]
    alone: bool  # as in `Train`

    def lasting(self) -> Iterable[np.ndarray]:
        return *dict(self.start).values(), *self.models.values()

    def read(self, reply: Any) -> Probed:
        return Probed.model_validate(reply)

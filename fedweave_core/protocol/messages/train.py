"""One round: validate the round's models, and train on some of a node's devices."""

from typing import Any

from fedweave_core.protocol.messages.base import DataRequest
from fedweave_core.protocol.record import NdArray, Record, checked_array
from fedweave_core.protocol.scores import check_scores
from fedweave_core.protocol.start import Start


class Trained(Record):
    """A row for each device that could train."""

    round: int
    devices: list[str]
    samples: list[float]
    losses: NdArray
    weights: NdArray | None = None
    validation: NdArray | None = None


class Train(DataRequest[Trained]):
    """With `probe`, devices only report their training loss."""

    round: int
    start: Start
    models: dict[str, NdArray]  # flat weights by modality set
    jobs: dict[str, str]  # each device that trains, and the model that it begins with
    config: dict[str, float]  # from the strategy
    validation: bool = False
    probe: bool = False

    def read(self, reply: Any) -> Trained:
        trained = Trained.model_validate(reply)
        if trained.round != self.round:
            raise ValueError("it answers another round")
        if self.validation:
            check_scores(trained.validation, 1, len(self.spec.classes), self.policy)
        if (count := len(trained.devices)) != len(trained.samples):
            raise ValueError("its sample counts do not match its devices")
        checked_array(trained.losses, "losses", (count,))
        if count and not self.probe:
            shape = (count, len(next(iter(self.models.values()))))
            checked_array(trained.weights, "weights", shape, dtype="float32")
        return trained

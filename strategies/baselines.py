"""Small additions to Flower's own strategies."""

from collections.abc import Iterable
from typing import Any

from flwr.app import ArrayRecord, ConfigRecord, Message
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvgM

from strategies.records import State


class ResumableFedAvgM(FedAvgM):
    """FedAvg with a server step size; with `server_momentum`, FedMultimodal's FedOpt."""

    @property
    def state(self) -> State:
        return {str(index): array for index, array in enumerate(self.momentum_vector or [])}

    @state.setter
    def state(self, state: State) -> None:
        self.momentum_vector = [state[str(index)] for index in range(len(state))] or None

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        self.current_arrays = arrays  # at a step of 1, FedAvgM would keep those of round 1
        return super().configure_train(server_round, arrays, config, grid)


class FedRS(ResumableFedAvgM):
    """Sends `fedrs-factor`. The client multiplies the logits of classes it lacks by it."""

    def __init__(self, *, factor: float = 0.5, **options: Any) -> None:
        super().__init__(**options)
        self.factor = factor

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        config["fedrs-factor"] = self.factor
        return super().configure_train(server_round, arrays, config, grid)

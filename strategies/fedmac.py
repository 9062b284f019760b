"""FedMAC, from Yin et al. (Neural Networks, 2025), with the sign of equation 4-5 corrected."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from logging import INFO
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.common import log
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg

from strategies.records import State, Template, split_models
from strategies.totals import Total, mean_step, sections

SQUARES_DECAY = 0.9
NEGLIGIBLE_STEP = 1e-3
HALVING_ROUNDS = 100  # after which an equalised step has half its first size


@dataclass(frozen=True)
class Rule:
    """w + server_learning_rate * step + history_weight * mean(the last history_rounds steps)."""

    server_learning_rate: float
    history_weight: float
    history_rounds: int
    agreement_floor: float


def advance(
    model: np.ndarray, step: np.ndarray, history: Sequence[np.ndarray], rule: Rule
) -> tuple[np.ndarray, list[np.ndarray]]:
    """The next model and history. Rounds before the first count as steps of zero."""
    moved = model + rule.server_learning_rate * step
    for earlier in history:
        moved += rule.history_weight / rule.history_rounds * earlier
    return moved, [step, *history][: rule.history_rounds]


def equalise(
    step: np.ndarray, squares: np.ndarray, count: int, size: float
) -> tuple[np.ndarray, np.ndarray]:
    """Step number `count` over each coordinate's recent root mean square, and the new squares.

    Weights that the clients' pulls mostly cancel on then move as fast as the others.
    """
    squares = SQUARES_DECAY * squares + (1 - SQUARES_DECAY) * step**2
    usual = np.sqrt(squares / (1 - SQUARES_DECAY**count)) + NEGLIGIBLE_STEP
    return size / (1 + count / HALVING_ROUNDS) * step / usual, squares


class FedMAC(FedAvg):
    """Damps the coordinates that clients disagree on, and adds the recent rounds' mean step.

    `agreement_floor=1` and `history_rounds=0` switch the two parts off. With `layout` (each
    modality's slice of the flattened arrays) and `modalities_of` (a node's modalities), a
    modality's own weights are averaged over its owners only. With `equalised_step`, every
    coordinate's step has about that size at first, as in Adam. Other options are FedAvg's.
    """

    def __init__(
        self,
        *,
        server_learning_rate: float = 1.0,
        history_weight: float = 0.5,
        history_rounds: int = 3,
        agreement_floor: float = 0.5,
        equalised_step: float | None = None,
        layout: Mapping[str, slice] | None = None,
        modalities_of: Callable[[int], Set[str]] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.rule = Rule(server_learning_rate, history_weight, history_rounds, agreement_floor)
        self.equalised_step = equalised_step
        self.layout = layout or {}
        self.modalities_of = modalities_of
        self.state: State = {}
        self.current = ArrayRecord()

    def summary(self) -> None:
        log(INFO, "\t├──> %s: %s", type(self).__name__, self.rule)
        super().summary()

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        self.current = arrays
        return super().configure_train(server_round, arrays, config, grid)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        template = Template(next(iter(split_models(self.current).values())))
        layout = self.layout if self.modalities_of else {}
        totals = [
            Total(where, update.weights[where], None, {update.node: update.samples})
            for update in template.read_all(replies, self.weighted_by_key)
            for modality, where in sections(layout, template.size)
            if not modality or modality in self.modalities_of(update.node)  # type: ignore[misc]
        ]
        return self.aggregate_totals(totals) if totals else (None, None)

    def aggregate_totals(self, totals: Sequence[Total]) -> tuple[ArrayRecord, MetricRecord]:
        """A round from totals in which all clients weigh the same."""
        template, counts = Template(self.current), [len(total.samples) for total in totals]
        model = self.move("", template.flatten(self.current), template, totals, counts)
        replies = len({node for total in totals for node in total.samples})
        return ArrayRecord(template.unflatten(model)), MetricRecord({"replies": replies})

    def move(
        self,
        name: str,
        model: np.ndarray,
        template: Template,
        totals: Sequence[Total],
        weights: Sequence[float],
    ) -> np.ndarray:
        """Apply one round to the model called `name`, and remember the step."""
        step = mean_step(model, totals, weights, self.rule.agreement_floor)
        if self.equalised_step:
            count = int(self.state.get(f"{name}/count", 0)) + 1
            squares = self.state.get(f"{name}/squares", np.zeros_like(step))
            step, squares = equalise(step, squares, count, self.equalised_step)
            self.state = self.state | {f"{name}/count": np.array(count), f"{name}/squares": squares}
        keys = [f"{name}/{age}" for age in range(self.rule.history_rounds)]
        history = [self.state[key] for key in keys if key in self.state]
        moved, history = advance(model, step, history, self.rule)
        self.state = self.state | dict(zip(keys, history, strict=False))
        if template.statistics:
            averaged = model + mean_step(model, totals, weights, floor=1)
            for where in template.statistics:
                moved[where] = averaged[where]
        return moved

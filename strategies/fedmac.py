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

from strategies.records import State, Template, Update

# A slice of the flat weights, and a weight per update for averaging it.
Section = tuple[slice, np.ndarray]


@dataclass(frozen=True)
class Rule:
    """w + server_learning_rate * step + history_weight * mean(the last history_rounds steps)."""

    server_learning_rate: float
    history_weight: float
    history_rounds: int
    agreement_floor: float


def round_step(
    model: np.ndarray, updates: Sequence[np.ndarray], sections: Iterable[Section], floor: float
) -> np.ndarray:
    """The weighted mean change, scaled down, at most to `floor`, where clients disagree."""
    step = np.zeros_like(model)
    for where, weights in sections:
        if not weights.any():
            continue
        mean, spread, change = step[where], np.zeros_like(step[where]), np.empty_like(step[where])
        for update, share in zip(updates, (weights / weights.sum()).tolist(), strict=True):
            if share:
                np.subtract(update[where], model[where], out=change)
                change *= share
                mean += change
                if floor < 1:
                    spread += np.abs(change, out=change)
        if floor < 1:
            mean *= np.maximum(np.abs(mean) / (spread + np.finfo(spread.dtype).tiny), floor)
    return step


def advance(
    model: np.ndarray, step: np.ndarray, history: Sequence[np.ndarray], rule: Rule
) -> tuple[np.ndarray, list[np.ndarray]]:
    """The next model and history. Rounds before the first count as steps of zero."""
    moved = model + rule.server_learning_rate * step
    for earlier in history:
        moved += rule.history_weight / rule.history_rounds * earlier
    return moved, [step, *history][: rule.history_rounds]


class FedMAC(FedAvg):
    """Damps the coordinates that clients disagree on, and adds the recent rounds' mean step.

    `agreement_floor=1` and `history_rounds=0` switch the two parts off. With `layout` (each
    modality's slice of the flattened arrays) and `modalities_of` (a node's modalities), a
    modality's own weights are averaged over its owners only. Other options are FedAvg's.
    """

    def __init__(
        self,
        *,
        server_learning_rate: float = 1.0,
        history_weight: float = 0.5,
        history_rounds: int = 3,
        agreement_floor: float = 0.5,
        layout: Mapping[str, slice] | None = None,
        modalities_of: Callable[[int], Set[str]] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.rule = Rule(server_learning_rate, history_weight, history_rounds, agreement_floor)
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
        template = Template(self.current)
        updates = template.read_all(replies, self.weighted_by_key)
        if not updates:
            return None, None
        model = self.move(
            "", template.flatten(self.current), template, updates, np.ones(len(updates))
        )
        return ArrayRecord(template.unflatten(model)), MetricRecord({"replies": len(updates)})

    def move(
        self,
        name: str,
        model: np.ndarray,
        template: Template,
        updates: Sequence[Update],
        weights: np.ndarray,
    ) -> np.ndarray:
        """Apply one round to the model called `name`, and remember the step."""
        vectors = [update.weights for update in updates]
        sections = self._sections(updates, weights, len(model))
        step = round_step(model, vectors, sections, self.rule.agreement_floor)
        keys = [f"{name}/{age}" for age in range(self.rule.history_rounds)]
        history = [self.state[key] for key in keys if key in self.state]
        moved, history = advance(model, step, history, self.rule)
        self.state = self.state | dict(zip(keys, history, strict=False))
        for where in template.statistics:
            moved[where] = np.average([v[where] for v in vectors], axis=0, weights=weights)
        return moved

    def _sections(self, updates: Sequence[Update], weights: np.ndarray, size: int) -> list[Section]:
        sections, end = [], 0
        if self.modalities_of:
            owned = [self.modalities_of(update.node) for update in updates]
            for modality, where in sorted(self.layout.items(), key=lambda item: item[1].start):
                owners = np.array([modality in modalities for modalities in owned])
                sections += [(slice(end, where.start), weights), (where, weights * owners)]
                end = where.stop
        sections.append((slice(end, size), weights))
        return [(where, shares) for where, shares in sections if where.stop > where.start]

"""Modality-sensitive aggregation (MSA), from FedHyperM."""

from collections.abc import Callable, Iterable, Sequence, Set
from typing import Any, Literal

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import Grid

from fedweave_core.modality import set_members, set_name
from fedweave_core.modality_sets import SHARED, edit_distance, nearest_model
from strategies.fedmac import FedMAC
from strategies.records import SEPARATOR, Template, join_models, split_models
from strategies.totals import Total

__all__ = ["MSA", "split_models"]


def msa_weights(distances: np.ndarray, samples: np.ndarray, temperature: float) -> np.ndarray:
    """Weights in proportion to samples * exp(-distance / temperature), adding up to one."""
    weights = samples * np.exp(-(distances - distances.min()) / temperature)
    return weights / weights.sum()


def distances_to(target: Set[str], sets: Sequence[Set[str]]) -> np.ndarray:
    return np.array([edit_distance(target, other) for other in sets], float)


class MSA(FedMAC):
    """Weighs each update by how near its node's modality set is to the model's.

    With `models="per-set"` there is a model for each set that has trained, and a node gets the
    one nearest to what `modalities_of` says of it now. With `models="global"` there is one, and
    an update weighs by its mean distance to the cohort. FedMAC's options apply to each model.
    """

    modalities_of: Callable[[int], Set[str]]

    def __init__(
        self,
        *,
        modalities_of: Callable[[int], Set[str]],
        temperature: float = 2.0,
        models: Literal["per-set", "global"] = "per-set",
        **options: Any,
    ) -> None:
        super().__init__(modalities_of=modalities_of, **options)
        self.temperature = temperature
        self.per_set = models == "per-set"

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        return self._personalise(
            super().configure_train(server_round, arrays, config, grid), arrays
        )

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        messages = super().configure_evaluate(server_round, arrays, config, grid)
        return self._personalise(messages, arrays)

    def aggregate_totals(self, totals: Sequence[Total]) -> tuple[ArrayRecord, MetricRecord]:
        """A round from totals that are weighted by samples.

        A total of several modality sets weighs as its clients would together.
        """
        models = split_models(self.current)
        template = Template(next(iter(models.values())))
        cohort = dict(sorted(item for total in totals for item in total.samples.items()))
        sets, samples = list(map(self.modalities_of, cohort)), np.array([*cohort.values()], float)

        moved, metrics = {}, MetricRecord({"replies": len(cohort)})
        for name, distances in self._targets(list(models), sets).items():
            weights = msa_weights(distances, samples, self.temperature).tolist()
            by_node = dict(zip(cohort, weights, strict=True))
            origin = name if name in models else nearest_model(set_members(name), models)
            shares = [sum(by_node[node] for node in total.samples) for total in totals]
            model = self.move(name, template.flatten(models[origin]), template, totals, shares)
            moved[name] = template.unflatten(model)
            for source, weight in zip(sets, weights, strict=True):
                key = f"{name}{SEPARATOR}{set_name(source)}"
                metrics[key] = metrics.get(key, 0.0) + weight  # type: ignore[operator]
        return join_models(moved), metrics

    def _targets(self, known: list[str], sets: Sequence[Set[str]]) -> dict[str, np.ndarray]:
        """Each model to update, with every update's distance from it."""
        if not self.per_set:
            return {SHARED: np.array([distances_to(own, sets).mean() for own in sets])}
        names = dict.fromkeys(name for name in [*known, *map(set_name, sets)] if name != SHARED)
        return {name: distances_to(set_members(name), sets) for name in names}

    def _personalise(self, messages: Iterable[Message], arrays: ArrayRecord) -> list[Message]:
        records = {name: ArrayRecord(model) for name, model in split_models(arrays).items()}
        messages = list(messages)
        for message in messages:
            name = nearest_model(self.modalities_of(message.metadata.dst_node_id), records)
            # FedAvg gives all messages one payload, so each needs its own.
            message.content = RecordDict({**message.content, self.arrayrecord_key: records[name]})
        return messages

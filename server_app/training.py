"""Turn a strategy's messages into one request for each node, and its replies back."""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import median

import numpy as np
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict

from fedweave_core.metrics import Score
from fedweave_core.protocol.messages.train import Train, Trained
from fedweave_core.protocol.scores import pooled_score
from fedweave_core.stored.model_file import StoredModel
from server_app.influence import capped, shortened
from server_app.nodes.fleet import Fleet
from server_app.selection import Validation
from strategies.records import SAMPLES, WEIGHTS, HeldArray, check_finite, check_samples

REMEMBERED_ROUNDS = 20
MAX_GROWTH = 10.0  # of an update over recent rounds' lengths; guards cohorts of one


@dataclass(frozen=True)
class RoundResult:
    """What a round brought."""

    replies: list[Message]
    loss: float | None
    validation: Validation  # of the models that the round began with


@dataclass(frozen=True)
class _Update:
    message: Message
    start: np.ndarray
    weights: np.ndarray | None
    samples: float
    loss: float


class Training:
    """Validation of a round's models rides on its training request."""

    def __init__(self, fleet: Fleet) -> None:
        self.fleet = fleet
        self._lengths: deque[float] = deque(maxlen=REMEMBERED_ROUNDS)

    def run(
        self,
        number: int,
        model: StoredModel,
        messages: Sequence[Message],
        *,
        validate: bool = False,
        probe: bool = False,
    ) -> RoundResult:
        fleet, origins = self.fleet, _origins(messages, model.models)
        work: dict[int, list[Message]] = {n: [] for n in (fleet.requests.ready if validate else ())}
        for message in sorted(messages, key=lambda message: message.metadata.dst_node_id):
            work.setdefault(fleet.devices[message.metadata.dst_node_id].node, []).append(message)
        configs = messages[0].content.config_records.values() if messages else []
        # The teacher of distillation is the model for all of a sample's modalities.
        send_all = validate or bool(fleet.settings.distillation)
        requests = {}
        for node, own in work.items():
            jobs = {self._name(m): origins[m.metadata.dst_node_id] for m in own}
            requests[node] = Train(
                spec=fleet.spec,
                policy=fleet.policy,
                round=number,
                start=model.start,
                models={n: w for n, w in model.models.items() if send_all or n in jobs.values()},
                jobs=jobs,
                config={key: value for config in configs for key, value in config.items()},
                validation=validate,
                probe=probe,
            )
        names = {node: fleet.requests.roster.name_of(node) for node in requests}
        answers = fleet.requests.ask(requests, voters={node for node in work if work[node]})

        scores = {names[n]: a.validation[0] for n, a in answers.items() if a.validation is not None}
        validation = {name: Score(*own.tolist()) for name, own in scores.items() if own.ndim == 1}
        if scores and fleet.policy.shows_class_counts:
            validation = {"": pooled_score(list(scores.values()))}
        updates = [
            update
            for node, answer in answers.items()
            for update in self._updates(work[node], requests[node], answer)
        ]
        updates.sort(key=lambda update: update.message.metadata.dst_node_id)
        loss = None
        if updates and not probe:
            # Differential privacy has its own clipping, in which no device affects another's.
            if fleet.policy.limits_influence and not fleet.settings.privacy_epsilon:
                updates = self._limit_influence(updates)
            losses, samples = zip(*((u.loss, u.samples) for u in updates), strict=True)
            loss = float(np.average(losses, weights=samples))
        return RoundResult([_as_reply(update) for update in updates], loss, validation)

    def _name(self, message: Message) -> str:
        return self.fleet.devices[message.metadata.dst_node_id].declared.name

    def _updates(self, messages: list[Message], request: Train, reply: Trained) -> list[_Update]:
        rows, updates = {name: row for row, name in enumerate(reply.devices)}, []
        for message in messages:
            name = self._name(message)
            try:
                if (row := rows.get(name)) is None:
                    raise ValueError("it has no samples of the run's classes and modalities")
                weights = None if reply.weights is None else check_finite(reply.weights[row])
                if not math.isfinite(loss := float(reply.losses[row])):
                    raise ValueError("its loss is NaN or infinite")
                start, samples = request.models[request.jobs[name]], reply.samples[row]
                updates.append(_Update(message, start, weights, check_samples(samples), loss))
            except ValueError as reason:
                self.fleet.requests.drop(name, str(reason))
        return updates

    def _limit_influence(self, updates: Sequence[_Update]) -> list[_Update]:
        """Keep a huge update or an inflated sample count from taking over the model."""
        lengths = [float(np.linalg.norm(update.weights - update.start)) for update in updates]
        limits = capped(lengths)
        if self._lengths:
            limits = np.minimum(limits, MAX_GROWTH * median(self._lengths))
        if limits.any():
            self._lengths.append(float(limits.max()))
        counts = capped([update.samples for update in updates]).tolist()
        return [
            replace(u, weights=shortened(u.start, u.weights, length, limit), samples=count)
            for u, length, limit, count in zip(updates, lengths, limits, counts, strict=True)
            if u.weights is not None
        ]


def _origins(messages: Sequence[Message], models: Mapping[str, np.ndarray]) -> dict[int, str]:
    """The name of the model that the strategy gave each device."""
    arrays = {
        message.metadata.dst_node_id: next(iter(message.content.array_records.values()))[WEIGHTS]
        for message in messages
    }
    names = {
        key: next(name for name in models if np.array_equal(models[name], array.numpy()))
        for key, array in {id(array): array for array in arrays.values()}.items()
    }
    return {device: names[id(array)] for device, array in arrays.items()}


def _as_reply(update: _Update) -> Message:
    content = RecordDict({"metrics": MetricRecord({SAMPLES: update.samples, "loss": update.loss})})
    if update.weights is not None:
        content["arrays"] = arrays = ArrayRecord()
        arrays[WEIGHTS] = HeldArray(update.weights)  # the constructor would serialise it
    return Message(content, reply_to=update.message)

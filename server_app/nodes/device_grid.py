"""A Grid that shows each device to a strategy as a node of its own."""

import hashlib
import math
from collections import deque
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from statistics import median

import numpy as np
from flwr.app import ArrayRecord, Message, MessageType, MetricRecord, RecordDict

from fedweave_core.metrics import Score
from fedweave_core.protocol.model_spec import Device
from fedweave_core.protocol.packet import Packet, prefixed
from server_app.checks import capped, pool_scores, read_scores, shortened
from server_app.nodes.requests import Fleet
from server_app.nodes.sync_grid import SynchronousGrid
from strategies.records import HeldArray, check_finite, check_samples

WEIGHTS = "weights"
SAMPLES = "num-examples"
REMEMBERED_ROUNDS = 20
MAX_GROWTH = 10.0  # of an update over recent rounds' lengths; guards cohorts of one


@dataclass(frozen=True)
class _Result:
    message: Message
    start: np.ndarray
    weights: np.ndarray | None
    samples: float
    loss: float


def device_id(name: str) -> int:
    """A node id that follows from the name, so it survives restarts."""
    return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=7).digest()) + 2


class DeviceGrid(SynchronousGrid):
    """Packs the messages for all devices on a node into one, and checks and unpacks the reply.

    Validation of the round's starting models rides on the training message.
    """

    def __init__(self, fleet: Fleet) -> None:
        super().__init__()
        self.fleet = fleet
        self.devices: dict[int, Device] = {}  # every device seen in this run
        self.available: list[int] = []
        self.visible: Sequence[int] = []
        self.validation: dict[str, Score] = {}
        self.loss = math.nan
        self._hosts: dict[int, int] = {}
        self._modalities: dict[int, frozenset[str]] = {}
        self._revisions: dict[int, str] = {}
        self._number = 0
        self._foundation: dict[str, np.ndarray] = {}
        self._to_validate: Mapping[str, np.ndarray] = {}
        self._lengths: deque[float] = deque(maxlen=REMEMBERED_ROUNDS)

    def update_roster(self) -> None:
        """List the devices that can train now. This costs nothing while the fleet is unchanged."""
        ready = self.fleet.ready
        revisions = {node: declaration.revision for node, declaration in ready.items()}
        if revisions == self._revisions:
            return
        assert self.fleet.spec
        self._revisions, self._hosts = revisions, {}
        for node, declaration in ready.items():
            for device in declaration.devices:
                if usable := self.fleet.spec.sensors.keys() & device.modalities:
                    key = device_id(device.name)
                    self._hosts[key], self.devices[key] = node, device
                    self._modalities[key] = frozenset(usable)
        self.available = sorted(self._hosts)

    def modalities_of(self, device: int) -> Set[str]:
        return self._modalities[device]

    def begin_round(
        self,
        number: int,
        foundation: dict[str, np.ndarray],
        to_validate: Mapping[str, np.ndarray] | None,
    ) -> None:
        self._number, self._foundation, self._to_validate = number, foundation, to_validate or {}
        self.validation, self.loss = {}, math.nan

    def get_node_ids(self) -> Iterable[int]:
        return self.visible

    def deliver(self, messages: Sequence[Message]) -> list[Message]:
        training = not messages or messages[0].metadata.message_type == MessageType.TRAIN
        to_validate = self._to_validate if training else {}
        work: dict[int, list[Message]] = {n: [] for n in (self.fleet.ready if to_validate else ())}
        for message in sorted(messages, key=lambda message: message.metadata.dst_node_id):
            work.setdefault(self._hosts[message.metadata.dst_node_id], []).append(message)
        starts = _decode_once(messages)
        requests = {n: self._pack(n, own, starts, training, to_validate) for n, own in work.items()}

        def read(node: int, reply: Packet) -> tuple[list[_Result], np.ndarray | None]:
            if reply.header.get("round") != self._number:
                raise ValueError("it answers another round")
            assert self.fleet.spec
            classes, simulated = len(self.fleet.spec.classes), self.fleet.simulated
            scores = read_scores(reply, 1, classes, simulated=simulated) if to_validate else None
            return self._unpack(work[node], starts, reply, training), scores

        names = {node: self.fleet.name_of(node) for node in requests}
        answers = self.fleet.ask(requests, read, voters={node for node in work if work[node]})
        scores = {node: scores for node, (_, scores) in answers.items() if scores is not None}
        if scores and self.fleet.simulated:
            self.validation = {"": pool_scores(scores, 0)}
        elif scores:
            self.validation = {names[node]: Score(*own[0].tolist()) for node, own in scores.items()}

        results = [result for own, _ in answers.values() for result in own]
        results.sort(key=lambda result: result.message.metadata.dst_node_id)
        if training and results:
            # Differential privacy has its own clipping, in which no device affects another's.
            if not self.fleet.simulated and not self.fleet.settings.privacy_epsilon:
                results = self._limit_influence(results)
            losses, samples = zip(*((r.loss, r.samples) for r in results), strict=True)
            self.loss = float(np.average(losses, weights=samples))
        return [_as_reply(result) for result in results]

    def _pack(
        self,
        node: int,
        messages: Sequence[Message],
        starts: Mapping[int, np.ndarray],
        training: bool,
        to_validate: Mapping[str, np.ndarray],
    ) -> Packet:
        """One node's request. A model travels once, however many devices start from it."""
        models, jobs = dict(to_validate), []
        names: dict[int, str] = {}
        for message in messages:
            start = starts[message.metadata.dst_node_id]
            if id(start) not in names:
                same = (name for name, model in models.items() if np.array_equal(model, start))
                names[id(start)] = next(same, f"/{len(models)}")
                models[names[id(start)]] = start
            jobs.append((self.devices[message.metadata.dst_node_id].name, names[id(start)]))
        configs = messages[0].content.config_records.values() if messages else []
        return self.fleet.request(
            "train" if training else "probe",
            prefixed("foundation", self._foundation) | prefixed("models", models),
            round=self._number,
            revision=self._revisions.get(node),
            jobs=jobs,
            config={key: value for config in configs for key, value in config.items()},
            validate=list(to_validate),
        )

    def _unpack(
        self,
        messages: Sequence[Message],
        starts: Mapping[int, np.ndarray],
        reply: Packet,
        training: bool,
    ) -> list[_Result]:
        reports = {name: (row, *rest) for row, (name, *rest) in enumerate(reply.header["devices"])}
        results = []
        for message in messages:
            name = self.devices[message.metadata.dst_node_id].name
            start, weights = starts[message.metadata.dst_node_id], None
            try:
                if name not in reports:
                    raise ValueError("it has no samples of the run's classes and modalities")
                row, samples, loss = reports[name]
                if training:
                    stack = reply.arrays[WEIGHTS]
                    if stack.shape != (len(reports), len(start)) or stack.dtype != start.dtype:
                        raise ValueError(f"its weights have the wrong shape, {stack.shape[1:]}")
                    weights = check_finite(stack[row])
                if not math.isfinite(loss):
                    raise ValueError("its loss is NaN or infinite")
                results.append(_Result(message, start, weights, check_samples(samples), loss))
            except ValueError as reason:
                self.fleet.drop(name, str(reason))
        return results

    def _limit_influence(self, results: Sequence[_Result]) -> list[_Result]:
        """Keep a huge update or an inflated sample count from taking over the model."""
        lengths = [float(np.linalg.norm(result.weights - result.start)) for result in results]
        limits = capped(lengths)
        if self._lengths:
            limits = np.minimum(limits, MAX_GROWTH * median(self._lengths))
        if limits.any():
            self._lengths.append(float(limits.max()))
        counts = capped([result.samples for result in results]).tolist()
        return [
            replace(r, weights=shortened(r.start, r.weights, length, limit), samples=count)
            for r, length, limit, count in zip(results, lengths, limits, counts, strict=True)
            if r.weights is not None
        ]


def _decode_once(messages: Sequence[Message]) -> dict[int, np.ndarray]:
    """Each device's starting weights. Devices that share a record share the array."""
    arrays = {
        message.metadata.dst_node_id: next(iter(message.content.array_records.values()))[WEIGHTS]
        for message in messages
    }
    decoded = {key: array.numpy() for key, array in {id(a): a for a in arrays.values()}.items()}
    return {device: decoded[id(array)] for device, array in arrays.items()}


def _as_reply(result: _Result) -> Message:
    content = RecordDict({"metrics": MetricRecord({SAMPLES: result.samples, "loss": result.loss})})
    if result.weights is not None:
        content["arrays"] = arrays = ArrayRecord()
        arrays[WEIGHTS] = HeldArray(result.weights)  # the constructor would serialise it
    return Message(content, reply_to=result.message)

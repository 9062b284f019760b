"""Calls to nodes and their answers, over a Flower Grid. Nothing here waits."""

import time
from collections.abc import Mapping
from dataclasses import dataclass

from flwr.app import Message, MessageType
from flwr.serverapp import Grid
from pydantic import ValidationError

from fedweave_core.protocol.envelope import packet_bytes, packet_record
from fedweave_core.protocol.messages.base import Answer, Failure

CLOCK_SLACK = 5.0  # seconds by which the SuperLink may report an expiry late


@dataclass(frozen=True)
class Arrival:
    """What became of a call. One that got no answer has a failure that says why."""

    node: int
    answer: Answer
    seconds: float


class Transport:
    """Keeps one call in flight per node, so a slow node never builds up a queue."""

    def __init__(self, grid: Grid, lifetime: float) -> None:
        self.grid, self.lifetime = grid, lifetime
        self.bytes_sent = self.bytes_received = 0
        self._pending: dict[str, tuple[int, float]] = {}

    @property
    def busy(self) -> set[int]:
        return {node for node, _ in self._pending.values()}

    def post(self, calls: Mapping[int, bytes]) -> None:
        """Send the encoded calls. They expire after `lifetime` seconds."""
        if not calls:
            return
        messages = [
            Message(packet_record(call), node, MessageType.TRAIN, ttl=self.lifetime)
            for node, call in calls.items()
        ]
        self.bytes_sent += sum(map(len, calls.values()))
        sent = time.monotonic()
        for node, message_id in zip(calls, self.grid.push_messages(messages), strict=False):
            if message_id:
                self._pending[message_id] = node, sent

    def collect(self, online: set[int]) -> list[Arrival]:
        """The calls that have ended: answered, failed, expired, or left by their node."""
        arrivals = []
        for message in self.grid.pull_messages(list(self._pending)) if self._pending else []:
            if call := self._pending.pop(message.metadata.reply_to_message_id, None):
                node, sent = call
                arrivals.append(Arrival(node, self._open(message), time.monotonic() - sent))
        for message_id, (node, sent) in list(self._pending.items()):
            seconds = time.monotonic() - sent
            if node not in online or seconds > self.lifetime + CLOCK_SLACK:
                del self._pending[message_id]
                reason = "its message expired" if node in online else "it went offline"
                arrivals.append(Arrival(node, _failed(reason), seconds))
        return arrivals

    def _open(self, message: Message) -> Answer:
        if message.has_error():
            return _failed((message.error.reason or "its ClientApp failed").strip()[-2000:])
        try:
            data = packet_bytes(message.content)
            self.bytes_received += len(data)
            return Answer.from_bytes(data)
        except ValueError as error:
            return _failed(explained(error))


def explained(error: ValueError) -> str:
    """Why a reply is unusable, in one line."""
    if isinstance(error, ValidationError):
        detail = error.errors()[0]
        return f"its reply has a bad {'.'.join(map(str, detail['loc'])):.200}: {detail['msg']}"
    return str(error)


def _failed(reason: str) -> Answer:
    return Answer(failure=Failure(reason=reason))

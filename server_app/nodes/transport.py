"""Calls to nodes and their answers, over a Flower Grid. Nothing here waits."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from flwr.app import Message, MessageType, RecordDict
from flwr.serverapp import Grid
from flwr.superlink.grid.inmemory_grid import InMemoryGrid
from pydantic import ValidationError

from fedweave_core.errors import RunError
from fedweave_core.protocol.envelope import packet_bytes, packet_record
from fedweave_core.protocol.messages.base import Answer, Failure

CLOCK_SLACK = 5.0  # seconds by which the SuperLink may report an expiry late
NUDGE_SECONDS = 15.0
PULLED_BYTES = 128 << 20  # of answers, at most, are in memory at a time


@dataclass(frozen=True)
class Arrival:
    """What became of a call. One that got no answer has a failure that says why."""

    node: int
    answer: Answer
    seconds: float
    bytes_down: int
    bytes_up: int = 0


class Transport:
    """Keeps one call in flight per node, so a slow node never builds up a queue."""

    def __init__(self, grid: Grid, lifetime: float) -> None:
        self.grid, self.lifetime = grid, lifetime
        self.bytes_sent = self.bytes_received = 0
        self._pending: dict[str, tuple[int, float, int]] = {}  # node, time and size
        self._answer_bytes = 0
        self._nudged = time.monotonic()

    @property
    def busy(self) -> set[int]:
        return {node for node, _, _ in self._pending.values()}

    def post(self, calls: Mapping[int, bytes], answer_bytes: int = 0) -> None:
        """Send the encoded calls. They expire after `lifetime` seconds."""
        if not calls:
            return
        self._answer_bytes = max(answer_bytes, self._answer_bytes if self._pending else 0)
        messages = [
            Message(packet_record(call), node, MessageType.TRAIN, ttl=self.lifetime)
            for node, call in calls.items()
        ]
        self.bytes_sent += sum(map(len, calls.values()))
        sent = time.monotonic()
        for node, message_id in zip(calls, self.grid.push_messages(messages), strict=False):
            if message_id:
                self._pending[message_id] = node, sent, len(calls[node])

    def collect(self, online: set[int]) -> Iterator[Arrival]:
        """The calls that have ended: answered, failed, expired, or left by their node."""
        pending, at_once = list(self._pending), max(1, PULLED_BYTES // (self._answer_bytes + 1))
        for first in range(0, len(pending), at_once):
            for message in self.grid.pull_messages(pending[first : first + at_once]):
                if call := self._pending.pop(message.metadata.reply_to_message_id, None):
                    (node, sent, size), (answer, length) = call, _open(message, self.grid)
                    self.bytes_received += length
                    yield Arrival(node, answer, time.monotonic() - sent, size, length)
        for message_id, (node, sent, size) in list(self._pending.items()):
            seconds = time.monotonic() - sent
            if node not in online or seconds > self.lifetime + CLOCK_SLACK:
                del self._pending[message_id]
                reason = "its message expired" if node in online else "it went offline"
                yield Arrival(node, _failed(reason), seconds, size)
        self._nudge()

    def _nudge(self) -> None:
        """Free the replies that nodes are sitting on.

        A SuperNode sends replies only after it has received a message. If a run ends while it is
        receiving one, it stays a reply behind for good. Two empty messages at once let it catch
        up. They expire before a node that is merely busy would fetch them.
        """
        if (now := time.monotonic()) - self._nudged < NUDGE_SECONDS / 3:
            return
        self._nudged = now
        slow = [node for node, sent, _ in self._pending.values() if now - sent > NUDGE_SECONDS]
        if slow:
            self._nudged += NUDGE_SECONDS
            lifetime = NUDGE_SECONDS / 2
            self.grid.push_messages(
                [Message(RecordDict(), node, MessageType.QUERY, ttl=lifetime) for node in slow * 2]
            )


def _open(message: Message, grid: Grid) -> tuple[Answer, int]:
    if message.has_error():
        reason = (message.error.reason or "its ClientApp failed").strip()[-2000:]
        if isinstance(grid, InMemoryGrid):  # Flower's simulation, whose nodes nobody will mend
            cause = reason.rpartition("Message: ")[2].removesuffix("'>")  # after Ray's traceback
            reason = f"The simulation's ClientApp failed: {cause}"
            return Answer(failure=Failure(reason=reason, fatal=RunError.__name__)), 0
        return _failed(reason), 0
    try:
        data = packet_bytes(message.content)
        return Answer.from_bytes(data), len(data)
    except ValueError as error:
        return _failed(explained(error)), 0


def explained(error: ValueError) -> str:
    """Why a reply is unusable, in one line."""
    if isinstance(error, ValidationError):
        detail = error.errors()[0]
        return f"its reply has a bad {'.'.join(map(str, detail['loc'])):.200}: {detail['msg']}"
    return str(error)


def _failed(reason: str) -> Answer:
    return Answer(failure=Failure(reason=reason))

"""Calls to nodes and their answers, over a Flower Grid. Nothing here waits."""

import sys
import time
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass
from functools import cache

from flwr.app import Message, MessageType
from flwr.serverapp import Grid
from flwr.superlink.grid.inmemory_grid import InMemoryGrid
from pydantic import ValidationError

from fedweave_core.errors import RunError
from fedweave_core.protocol.envelope import packet_bytes, packet_record
from fedweave_core.protocol.messages.base import Answer, Failure

CLOCK_SLACK = 5.0  # seconds by which the SuperLink may report an expiry late
PULLED_BYTES = 128 << 20  # of answers, at most, are in memory at a time


@dataclass(frozen=True)
class Arrival:
    """What became of a call. One that got no answer has a failure that says why."""

    node: int
    answer: Answer
    seconds: float  # that the node worked on it, without the time on the wire
    bytes_down: int
    bytes_up: int = 0


@dataclass
class Flight:
    """A call that has not ended."""

    node: int
    size: int
    answer_bytes: int  # as expected
    part_bytes: int
    lifetime: float
    sent: float
    undelivered: float  # when the node was last seen to lack it
    worked: float | None = None


class Transport:
    """Keeps one call in flight per node, so a slow node never builds up a queue.

    This is for a Grid that hands over whole replies. `LinkTransport` adds what a network needs.
    """

    def __init__(self, grid: Grid, lifetime: float) -> None:
        self.grid, self.lifetime = grid, lifetime
        self.bytes_sent = self.bytes_received = 0
        self._pending: dict[str, Flight] = {}

    @property
    def busy(self) -> set[int]:
        return {flight.node for flight in self._pending.values()}

    def online(self) -> set[int]:
        return set(self.grid.get_node_ids())

    def post(self, calls: Mapping[int, bytes], answer_bytes: int = 0) -> None:
        """Send the encoded calls. They expire after `lifetime` seconds, and their travel time."""
        if not calls:
            return
        record = cache(packet_record)
        parts = {n: self._part_bytes(n, max(len(calls[n]), answer_bytes)) for n in calls}
        messages = [
            Message(
                record(call, parts[node]),
                node,
                MessageType.TRAIN,
                ttl=self.lifetime + self._travel_seconds(len(call)),
            )
            for node, call in calls.items()
        ]
        self.bytes_sent += sum(map(len, calls.values()))
        sent = time.monotonic()
        for message, call in zip(messages, self.grid.push_messages(messages), strict=False):
            if call:
                node, ttl = message.metadata.dst_node_id, message.metadata.ttl
                self._pending[call] = Flight(
                    node, len(calls[node]), answer_bytes, parts[node], ttl, sent, sent
                )

    def earliest(self, nodes: Set[int]) -> float:
        """How long after its call the first of these nodes can have answered."""
        return 0

    def latest(self, nodes: Set[int]) -> float:
        """How long after its call the last of these nodes may answer."""
        return max((f.lifetime for f in self._pending.values() if f.node in nodes), default=0)

    def hurry(self, nodes: Set[int], grace: float) -> None:
        """Give up their uploads that stand still for as long as they have taken, plus `grace`."""

    def collect(self, online: set[int]) -> Iterator[Arrival]:
        """The calls that have ended: answered, failed, expired, or left by their node."""
        largest = max((flight.answer_bytes for flight in self._pending.values()), default=0)
        pending, at_once = list(self._pending), max(1, PULLED_BYTES // (largest + 1))
        for first in range(0, len(pending), at_once):
            for message in self.grid.pull_messages(pending[first : first + at_once]):
                if (call := message.metadata.reply_to_message_id) in self._pending:
                    yield self._end(call, message)
        yield from self._lost(online)

    def _part_bytes(self, node: int, size: int) -> int:
        return sys.maxsize

    def _travel_seconds(self, size: int) -> float:
        return 0

    def _lost(self, online: set[int]) -> Iterator[Arrival]:
        for call, flight in list(self._pending.items()):
            if flight.node not in online:
                yield self._end(call, "it went offline")
            elif time.monotonic() - flight.sent > flight.lifetime + CLOCK_SLACK:
                yield self._end(call, "its message expired")

    def _end(self, call: str, outcome: Message | str) -> Arrival:
        """With the reply, or with why there is none."""
        flight = self._pending.pop(call)
        answer, size = (
            (_failed(outcome), 0) if isinstance(outcome, str) else _open(outcome, self.grid)
        )
        self.bytes_received += size
        seconds = time.monotonic() - flight.sent if flight.worked is None else flight.worked
        return Arrival(flight.node, answer, seconds, flight.size, size)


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

"""Packets to and from real nodes, over a Flower Grid. Nothing here waits."""

import time
from collections.abc import Mapping
from dataclasses import dataclass

from flwr.app import Message, MessageType
from flwr.serverapp import Grid

from fedweave_core.protocol.envelope import packet_bytes, packet_record
from fedweave_core.protocol.packet import Packet

CLOCK_SLACK = 5.0  # seconds by which the SuperLink may report an expiry late


@dataclass(frozen=True)
class Arrival:
    """What became of a request: a reply, or else the reason why there is none."""

    node: int
    reply: Packet | None
    reason: str
    seconds: float


class Link:
    """Keeps one request in flight per node, so a slow node never builds up a queue."""

    def __init__(self, grid: Grid, lifetime: float) -> None:
        self.grid, self.lifetime = grid, lifetime
        self.bytes_sent = self.bytes_received = 0
        self._pending: dict[str, tuple[int, float]] = {}

    @property
    def busy(self) -> set[int]:
        return {node for node, _ in self._pending.values()}

    def post(self, requests: Mapping[int, Packet]) -> None:
        """Send the requests. They expire after `lifetime` seconds."""
        if not requests:
            return
        distinct = {id(packet): packet for packet in requests.values()}
        encoded = {key: packet.to_bytes() for key, packet in distinct.items()}
        messages = [
            Message(packet_record(encoded[id(packet)]), node, MessageType.TRAIN, ttl=self.lifetime)
            for node, packet in requests.items()
        ]
        self.bytes_sent += sum(len(encoded[id(packet)]) for packet in requests.values())
        sent = time.monotonic()
        for node, message_id in zip(requests, self.grid.push_messages(messages), strict=False):
            if message_id:
                self._pending[message_id] = node, sent

    def collect(self, online: set[int]) -> list[Arrival]:
        """The requests that have ended: answered, failed, expired, or left by their node."""
        arrivals = []
        for message in self.grid.pull_messages(list(self._pending)) if self._pending else []:
            if request := self._pending.pop(message.metadata.reply_to_message_id, None):
                node, sent = request
                arrivals.append(Arrival(node, *self._open(message), time.monotonic() - sent))
        for message_id, (node, sent) in list(self._pending.items()):
            seconds = time.monotonic() - sent
            if node not in online or seconds > self.lifetime + CLOCK_SLACK:
                del self._pending[message_id]
                reason = "its message expired" if node in online else "it went offline"
                arrivals.append(Arrival(node, None, reason, seconds))
        return arrivals

    def _open(self, message: Message) -> tuple[Packet | None, str]:
        if message.has_error():
            return None, (message.error.reason or "its ClientApp failed").strip()[-2000:]
        try:
            data = packet_bytes(message.content)
            reply = Packet.from_bytes(data)
        except ValueError as error:
            return None, f"its reply is malformed: {error}"
        self.bytes_received += len(data)
        if "error" in reply.header:
            return None, str(reply.header["error"])[:4000]
        return reply, ""

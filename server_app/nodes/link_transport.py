"""Calls to real nodes, whose links may be slow or break."""

import math
import time
from bisect import bisect_left
from collections.abc import Iterator, Set
from dataclasses import dataclass

from flwr.app import Message, MessageType, RecordDict
from flwr.serverapp import Grid
from flwr.supercore.inflatable.inflatable_utils import inflate_object_from_contents

from fedweave_core.protocol.envelope import SMALLEST_PART
from server_app.nodes.link import Announcement, Link
from server_app.nodes.transport import PULLED_BYTES, Arrival, Flight, Transport

SLOWEST_LINK = 16_000  # bytes a second, which a call and its answer get on top of their lifetime
LARGEST_PART = 1 << 20
LARGEST_SLOW_PART = 128 << 10  # 4 s at 256 kbit/s; a request has 30
MANY_PARTS = 128  # the link locks its database while it registers a message's parts
PART_SECONDS = 2.0  # a heartbeat that is queued behind one or two parts has 5 s
LONGEST_SILENCE = 60.0  # of an upload; Flower waits as long for a heartbeat
WATCH_SECONDS = 1.0
NUDGE_SECONDS = 15.0


@dataclass
class Upload:
    """An answer that a node has announced. The times are when we saw it so."""

    reply: Announcement
    absent: float  # not announced yet
    announced: float
    moved: float  # further than before
    incomplete: float
    awaited: str  # an object that was missing
    arrived: int = 0  # objects
    grace: float = math.inf


class LinkTransport(Transport):
    """Uploads stay on the SuperLink until they are whole, and are then fetched one at a time."""

    def __init__(self, grid: Grid, lifetime: float, link: Link) -> None:
        super().__init__(grid, lifetime)
        self._link = link
        self._uploads: dict[str, Upload] = {}  # by call, as `_pending` is
        self._watched: dict[str, float] = {}
        self._parts: dict[int, int] = {}
        self._pace: dict[int, float] = {}  # seconds for a byte, of a node's last large upload
        self._cut_off: dict[int, float] = {}  # a heartbeat must be newer than this to count
        self._beating: Set[int] = set()
        self._pulled = self._nudged = time.monotonic()

    def online(self) -> set[int]:
        """An upload that moves is as good as a heartbeat. One that stopped puts that in doubt."""
        beats = self._link.heartbeats()
        self._beating = {node for node in beats if beats[node] > self._cut_off.get(node, 0)}
        return self._beating | {self._pending[call].node for call in self._uploads}

    def hurry(self, nodes: Set[int], grace: float) -> None:
        for call, upload in self._uploads.items():
            if self._pending[call].node in nodes:
                upload.grace = grace

    def earliest(self, nodes: Set[int]) -> float:
        def seconds(call: str, flight: Flight) -> float:
            if not (upload := self._uploads.get(call)):
                return 0
            full_parts = len(upload.reply.objects) - 3  # less the last, and the two that list them
            sending = full_parts * flight.part_bytes * self._pace.get(flight.node, 0)
            return upload.announced - flight.sent + sending

        return min((seconds(c, f) for c, f in self._pending.items() if f.node in nodes), default=0)

    def collect(self, online: set[int]) -> Iterator[Arrival]:
        yield from self._take_announcements()
        for call, upload in list(self._uploads.items()):
            rested = time.monotonic() - upload.incomplete
            # The next call would fail at once on a node whose heartbeats the upload has held up.
            if rested >= min(WATCH_SECONDS, (upload.incomplete - upload.announced) / 8) and (
                self._pending[call].node in self._beating
            ):
                yield from self._fetch(call)
        yield from self._watch()
        yield from self._lost(online)
        self._nudge()

    def _part_bytes(self, node: int, size: int) -> int:
        return max(self._parts.get(node, 0), _least_part(size))

    def _travel_seconds(self, size: int) -> float:
        return size / SLOWEST_LINK

    def _take_announcements(self) -> Iterator[Arrival]:
        absent, self._pulled = self._pulled, time.monotonic()
        calls = [call for call in self._pending if call not in self._uploads]
        for reply in self._link.announcements(calls) if calls else ():
            if (call := reply.message.metadata.reply_to_message_id) not in calls:
                continue
            flight, now = self._pending[call], time.monotonic()
            flight.worked = now - flight.undelivered
            flight.lifetime += self._travel_seconds(flight.answer_bytes)
            self._uploads[call] = Upload(
                reply, max(absent, flight.sent), now, now, now, reply.objects[-1]
            )
            if reply.message.has_error():
                yield self._end(call, reply.message)

    def _fetch(self, call: str) -> Iterator[Arrival]:
        """The answer, if it is whole."""
        upload, flight, now = self._uploads[call], self._pending[call], time.monotonic()
        contents, size = {}, 0
        for name in dict.fromkeys([upload.awaited, *reversed(upload.reply.objects)]):
            contents[name] = self._link.content(name)
            if not contents[name]:
                upload.awaited, upload.incomplete = name, now
                return
            if (size := size + len(contents[name])) > flight.answer_bytes + PULLED_BYTES:
                yield self._end(call, "its reply is far larger than was asked for")
                return
        self._measure(flight.node, upload, size, now)
        try:
            message = inflate_object_from_contents(upload.reply.objects[-1], contents)
        except Exception:  # Flower's decoders raise many kinds, and no reply may end the run
            message = None
        yield self._end(call, message if isinstance(message, Message) else "its reply is damaged")

    def _measure(self, node: int, upload: Upload, size: int, whole: float) -> None:
        """Parts grow when an upload was surely fast, and shrink when it was surely slow."""
        least, most = upload.incomplete - upload.announced, whole - upload.absent
        if size >= 2 * SMALLEST_PART:
            self._pace[node] = least / size
        # A burst may pass a limit on the rate, so a small upload proves little.
        fitting = max(min(size * PART_SECONDS / max(most, 0.5), LARGEST_PART), SMALLEST_PART)
        if fitting > self._parts.get(node, 0) or least > 2 * PART_SECONDS * len(
            upload.reply.objects
        ):
            self._parts[node] = 1 << int(math.log2(fitting))  # few sizes, so nodes share a call's

    def _watch(self) -> Iterator[Arrival]:
        """See how far one call has come. They take turns, which bounds the load on the link."""
        now = time.monotonic()
        self._watched = {c: self._watched.get(c, f.sent) for c, f in self._pending.items()}
        call = min(self._watched, key=self._watched.__getitem__, default="")
        if not call or now - self._watched[call] < WATCH_SECONDS:
            return
        self._watched[call], flight = now, self._pending[call]
        if not (upload := self._uploads.get(call)):
            if self._link.content(call):  # the link drops a call that its node has received
                flight.undelivered = now
            return
        objects = upload.reply.objects
        arrived = bisect_left(
            objects, True, upload.arrived, key=lambda o: not self._link.content(o)
        )
        if arrived > upload.arrived:
            upload.arrived, upload.moved = arrived, now
        silence = now - upload.moved
        usual = max(upload.moved - flight.sent, _least_part(flight.answer_bytes) / SLOWEST_LINK)
        if silence > min(usual + upload.grace, LONGEST_SILENCE):
            yield from self._fetch(call)
            if call in self._pending:
                self._cut_off[flight.node] = time.time() - silence / 2
                self._parts.pop(flight.node, None)
                yield self._end(call, f"its upload stood still for {silence:.0f} s")

    def _end(self, call: str, outcome: Message | str) -> Arrival:
        if upload := self._uploads.pop(call, None):
            self._link.discard(upload.reply)
        return super()._end(call, outcome)

    def _nudge(self) -> None:
        """Free the replies that nodes are sitting on.

        A SuperNode sends replies only after it has received a message. If a run ends while it is
        receiving one, it stays a reply behind for good. Two empty messages at once let it catch
        up. They expire before a node that is merely busy would fetch them.
        """
        if (now := time.monotonic()) - self._nudged < NUDGE_SECONDS / 3:
            return
        self._nudged = now
        silent = [
            flight.node
            for call, flight in self._pending.items()
            if call not in self._uploads and now - flight.undelivered > NUDGE_SECONDS
        ]
        if silent:
            self._nudged += NUDGE_SECONDS
            ttl = NUDGE_SECONDS / 2
            self.grid.push_messages(
                [Message(RecordDict(), node, MessageType.QUERY, ttl=ttl) for node in silent * 2]
            )


def _least_part(size: int) -> int:
    return max(SMALLEST_PART, min(size // MANY_PARTS, LARGEST_SLOW_PART))

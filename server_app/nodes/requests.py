"""Send requests to the nodes, and wait for them with a quorum and a deadline."""

import json
import math
import secrets
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Set
from typing import Any

from flwr.serverapp import Grid
from flwr.superlink.grid.http_grid import HttpGrid

from fedweave_core.errors import RunError
from fedweave_core.progress import log
from fedweave_core.protocol.declaration import Declaration
from fedweave_core.protocol.lineage import Lineage
from fedweave_core.protocol.messages.base import Answer, Call, R, Request
from fedweave_core.protocol.messages.greet import Greet
from fedweave_core.protocol.split_choice import SplitChoice
from fedweave_core.settings import Settings
from server_app.nodes.kept_arrays import KeptArrays
from server_app.nodes.link import Link
from server_app.nodes.link_transport import LinkTransport
from server_app.nodes.roster import Roster
from server_app.nodes.traffic import Traffic
from server_app.nodes.transport import Arrival, Transport, explained

ROLL_CALL_SECONDS = 0.5
GRACE_SECONDS = 10.0  # that a quorum waits for the rest, on top of the time it took itself
REMEMBERED_REPLIES = 8
KEEP_WARM_SECONDS = 600.0  # a worker that idles for 1800 exits, and can then unmask nothing


class Requests:
    """The door to the nodes. Every reply is checked here, and a bad one is dropped."""

    def __init__(
        self,
        grid: Grid,
        settings: Settings,
        split: SplitChoice | None = None,
        *,
        lineage: Lineage | None = None,
        only: Set[int] | None = None,
    ) -> None:
        """With `only`, all other nodes count as offline."""
        self.settings, self.roster, self.split = settings, Roster(settings), split
        self.to_greet: Set[int] | None = None  # None for all
        self._lineage, self._only = lineage, only
        self._failures: dict[int, str] = {}
        self.transport = _transport_over(grid, settings.round_timeout)
        self.traffic, self._kept = Traffic(self.roster), KeptArrays()
        self.online: set[int] = set()
        self._run, self._settings_json = secrets.token_hex(8), json.dumps(settings.plain())
        self._dropped: list[dict[str, str]] = []
        self._last_roll_call = -math.inf
        self._greeted: set[int] = set()  # whose request in flight is a greeting
        self._reply_seconds: dict[int, deque[float]] = defaultdict(
            lambda: deque([0.0], REMEMBERED_REPLIES)
        )

    @property
    def ready(self) -> dict[int, Declaration]:
        """The nodes that can take a request now, by name."""
        busy = self.transport.busy
        free = [(n, d) for n, d in self.roster.declarations.items() if d.revision and n not in busy]
        return dict(sorted(free, key=lambda item: item[1].name))

    def greet(self) -> None:
        """Ask the nodes that are new, or still preparing, what they hold. This does not wait."""
        self._call_roll()
        now = time.monotonic()
        strangers = {
            node
            for node in self.online - self.transport.busy - self.ready.keys()
            if self.roster.retry_at.get(node, now) <= now
            and (self.to_greet is None or node in self.to_greet)
        }
        self._greet(strangers)

    def wait_until(self, condition: Callable[[], bool], seconds: float) -> bool:
        """Greet and listen until `condition` holds. False if it still does not in the end."""
        deadline = time.monotonic() + seconds
        while True:
            self.greet()
            self._listen_idly()
            if condition() or time.monotonic() > deadline:
                return condition()
            time.sleep(self.roster.hosting.poll_seconds)

    def idle_nodes(self) -> list[int]:
        """The connected nodes, once the stragglers have answered or their messages have expired."""
        self._listen_idly()
        while self.transport.busy:
            time.sleep(self.roster.hosting.poll_seconds)
            self._listen_idly()
        return sorted(self.online)

    def ask(
        self,
        requests: Mapping[int, Request[R]],
        *,
        quorum: float | None = None,
        voters: Set[int] = frozenset(),
        take: Callable[[int, R], R] = lambda node, reply: reply,
        reply_bytes: int = 0,
    ) -> dict[int, R]:
        """The sound replies that come in time, in the order of `requests`.

        The quorum is counted among `voters`, or else among all who are asked. `take` gets
        each reply as it arrives, and returns what is to be kept of it. Even with a `quorum`
        of 1, an upload that has stopped is waited for only while the run's own quorum is short.
        """
        hosting = self.roster.hosting
        share = 1.0 if hosting.dependable else quorum or self.settings.quorum
        voters = set(requests) if hosting.dependable else voters or set(requests)
        names = {node: self.roster.name_of(node) for node in requests}
        waiting = set(requests) - self.transport.busy
        self._post({node: requests[node] for node in requests if node in waiting}, reply_bytes)
        resent: set[int] = set()
        began, patience, warmed = time.monotonic(), math.inf, 0.0
        replies: dict[int, R] = {}
        while True:
            for arrival in self._listen():
                if (node := arrival.node) not in waiting:
                    continue
                if arrival.answer.lacks_arrays and node not in resent:
                    resent.add(node)
                    self._post({node: requests[node]}, reply_bytes)
                    continue
                waiting.remove(node)
                try:
                    replies[node] = take(node, requests[node].read(_reply(arrival.answer)))
                except ValueError as reason:
                    self._fail(node, names[node], explained(reason))
            elapsed = time.monotonic() - began
            if not waiting:
                break
            if elapsed > warmed + KEEP_WARM_SECONDS and not hosting.dependable:
                warmed = elapsed
                self._greet(replies.keys() & self.ready.keys())
            heard = len(replies.keys() & voters)
            if _is_quorum(heard, len(voters), min(share, self.settings.quorum)):
                self.transport.hurry(waiting, GRACE_SECONDS)
            if _is_quorum(heard, len(voters), share):
                # A device that is always slow would otherwise never be heard.
                usual = max(max(self._reply_seconds[node]) for node in waiting)
                patience = min(patience, max(2 * elapsed, 1.5 * usual) + GRACE_SECONDS)
            limit = min(patience, self.transport.latest(waiting))
            if elapsed > limit:
                why = f"no reply within {limit:.0f} s (see `round-timeout`)"
            elif self.transport.earliest(waiting) > patience:
                why = f"its uplink is too slow to reply within {patience:.0f} s"
            else:
                time.sleep(hosting.poll_seconds)
                continue
            for node in sorted(waiting):
                self._fail(node, names[node], why)
            break
        if warmed:  # a busy node would miss the next request
            self.wait_until(lambda: not replies.keys() & self.transport.busy, 6 * GRACE_SECONDS)
        return {node: replies[node] for node in requests if node in replies}

    def problem_of(self, node: int) -> str:
        """Why the node was turned away, or else why its last failed reply was dropped."""
        return self.roster.complaints.get(node) or self._failures.get(node, "")

    def drop(self, device: str, reason: str) -> None:
        log.warning("Dropped the reply of %s: %s", device, reason)
        self._dropped.append({"device": device, "reason": reason})

    def take_dropped(self) -> list[dict[str, str]]:
        """The replies dropped since the last call."""
        dropped, self._dropped = self._dropped, []
        return dropped

    def _greet(self, nodes: Set[int]) -> None:
        self._greeted |= nodes
        self._post(dict.fromkeys(sorted(nodes), Greet()))

    def _post(self, requests: Mapping[int, Request[Any]], reply_bytes: int = 0) -> None:
        """A request is encoded once for all nodes that have kept the same of its arrays."""
        distinct = {id(request): request for request in requests.values()}
        names = {key: self._kept.names(request.lasting()) for key, request in distinct.items()}
        calls, encoded = {}, {}
        for node, request in requests.items():
            key, kind = id(request), type(request).__name__
            held = self._kept.exchange(node, names[key].values())
            if (key, held) not in encoded:
                call = Call(
                    run=self._run,
                    settings=self._settings_json,
                    split=self.split,
                    lineage=self._lineage,
                    kind=kind,
                    request=request,
                )
                encoded[key, held] = call.to_bytes(names[key], held)
            calls[node] = encoded[key, held]
        self.transport.post(calls, reply_bytes)

    def _fail(self, node: int, name: str, reason: str) -> None:
        self._failures[node] = reason
        if self.roster.hosting.dependable:
            raise RunError(f"The simulation's node {name} failed: {reason}")
        self.drop(name, reason)

    def _call_roll(self) -> None:
        if time.monotonic() - self._last_roll_call >= ROLL_CALL_SECONDS:
            self.online = self.transport.online()
            if self._only is not None:
                self.online &= self._only
            self._last_roll_call = time.monotonic()
            self.roster.keep_only(self.online)

    def _listen(self) -> Iterator[Arrival]:
        """Take in what has arrived. Any answer may bring news of its node."""
        self._call_roll()
        for arrival in self.transport.collect(self.online):
            node, failure = arrival.node, arrival.answer.failure
            self.roster.take_news(node, arrival.answer)
            if node in self.roster.declarations:
                self.traffic.measure(
                    self.roster.name_of(node), arrival.bytes_up, arrival.bytes_down
                )
            if arrival.answer.reply is None:
                self._kept.forget(node)
            if node in self._greeted:
                self._greeted.remove(node)
                if failure:
                    self.roster.turn_away(node, failure.reason[:4000])
            elif not failure:
                self._reply_seconds[node].append(arrival.seconds)
            yield arrival

    def _listen_idly(self) -> None:
        deque(self._listen(), maxlen=0)


def _transport_over(grid: Grid, lifetime: float) -> Transport:
    if isinstance(grid, HttpGrid):
        return LinkTransport(grid, lifetime, Link(grid))
    return Transport(grid, lifetime)


def _is_quorum(heard: int, voters: int, share: float) -> bool:
    return heard >= max(share * voters, min(2, voters))  # no sum is of use with one reply


def _reply(answer: Answer) -> Any:
    if answer.failure:
        raise ValueError(answer.failure.reason[:4000])
    if answer.reply is None:
        raise ValueError("it is preparing its features")
    return answer.reply

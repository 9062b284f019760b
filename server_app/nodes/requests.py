"""Waiting for nodes, and asking them with a quorum and a deadline."""

import json
import math
import secrets
import time
from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Set
from typing import Any, TypeVar

import numpy as np
from flwr.serverapp import Grid

from fedweave_core.errors import RunError
from fedweave_core.progress import log
from fedweave_core.protocol.model_spec import Declaration, ModelSpec
from fedweave_core.protocol.packet import Packet
from fedweave_core.protocol.secure_sum import MIN_PARTICIPANTS
from fedweave_core.settings import Settings
from server_app.nodes.admission import agree
from server_app.nodes.roster import Roster
from server_app.nodes.transport import Arrival, Link

POLL_SECONDS = {True: 0.005, False: 0.15}  # by whether the fleet is simulated
ROLL_CALL_SECONDS = 0.5
GRACE_SECONDS = 10.0  # that a quorum waits for the rest, on top of the time it took itself
PREPARATION_GRACE_SECONDS = 60.0
REMEMBERED_REPLIES = 8

T = TypeVar("T")


class Fleet(Roster):
    """The nodes of a run. A real one may come and go; a simulated one must always answer."""

    def __init__(self, grid: Grid, settings: Settings) -> None:
        super().__init__(settings)
        self.link = Link(grid, settings.round_timeout)
        self.dropped: list[dict[str, str]] = []
        self._context = {"run": secrets.token_hex(8), "settings": json.dumps(settings.plain())}
        self._online: set[int] = set()
        self._last_roll_call = -math.inf
        self._greeted: set[int] = set()  # whose request in flight is a greeting
        self._most_nodes = 0
        self._reply_seconds: dict[int, deque[float]] = defaultdict(
            lambda: deque([0.0], REMEMBERED_REPLIES)
        )

    @property
    def ready(self) -> dict[int, Declaration]:
        """The nodes that can take a request now, by name."""
        busy = self.link.busy
        free = [(n, d) for n, d in self.declarations.items() if d.revision and n not in busy]
        return dict(sorted(free, key=lambda item: item[1].name))

    def request(
        self, kind: str, arrays: dict[str, np.ndarray] | None = None, **fields: Any
    ) -> Packet:
        """A request that carries all that a freshly started node needs to answer it."""
        spec = self.spec.model_dump_json() if self.spec else None
        header = {**self._context, "blueprint": spec, "kind": kind, **fields}
        return Packet(header, arrays or {})

    def greet(self) -> None:
        """Ask the nodes that are new, or still preparing, what they hold. This does not wait."""
        self._call_roll()
        now = time.monotonic()
        strangers = {
            node
            for node in self._online - self.link.busy - self.ready.keys()
            if self.retry_at.get(node, now) <= now
        }
        if strangers:
            self._greeted |= strangers
            self.link.post(dict.fromkeys(sorted(strangers), self.request("greet")))

    def assemble(self, spec: ModelSpec | None = None) -> ModelSpec:
        """Wait for the first nodes, and hold them to `spec` or to one they agree on."""
        self.wait_for_nodes(self.settings.min_nodes)
        if not self.simulated:
            self._wait(self._all_declared, self.settings.join_timeout)
            self.wait_for_nodes(self.settings.min_nodes)
            self._wait(self._enough_to_sum, PREPARATION_GRACE_SECONDS)
        spec = spec or agree(list(self.declarations.values()), self.settings)
        self.hold_to(spec)
        self._most_nodes = 0  # refused nodes do not count
        self.wait_for_nodes(self.settings.min_nodes)
        return spec

    def wait_for_nodes(self, least: int = 1) -> None:
        """Wait until a quorum of the fleet is ready, or all of a simulation.

        A few nodes must not spend the rounds alone. Time spent extracting is free.
        """

        def needed() -> int:
            self._most_nodes = max(self._most_nodes, len(self.declarations))
            count = max(least, math.ceil(self.settings.quorum * self._most_nodes))
            return max((node.shares or count for node in self.declarations.values()), default=count)

        while not self._wait(lambda: len(self.ready) >= needed(), self.settings.join_timeout):
            if (answering := len(self.declarations) + len(self.reading)) < needed():
                problems = "".join(f"\n{complaint}" for complaint in self.complaints.values())
                raise RunError(
                    f"Only {answering} of {needed()} nodes joined within "
                    f"{self.settings.join_timeout:g} s. Run `fedweave doctor` on the devices, or "
                    f"change `min-nodes`, `quorum` or `join-timeout`.{problems}"
                )

    def idle_nodes(self) -> list[int]:
        """The connected nodes, once the stragglers have answered or their messages have expired."""
        self._listen()
        while self.link.busy:
            time.sleep(POLL_SECONDS[self.simulated])
            self._listen()
        return sorted(self._online)

    def ask(
        self,
        requests: Mapping[int, Packet],
        read: Callable[[int, Packet], T],
        *,
        quorum: float | None = None,
        voters: Set[int] = frozenset(),
    ) -> dict[int, T]:
        """Send requests, and return what `read` makes of the replies that come in time.

        `read` raises ValueError, KeyError or TypeError for a bad reply, which is then dropped.
        The quorum is counted among `voters`, or else among all who are asked.
        """
        share = 1.0 if self.simulated else quorum or self.settings.quorum
        voters = set(requests) if self.simulated else voters or set(requests)
        names = {node: self.name_of(node) for node in requests}
        waiting = set(requests) - self.link.busy
        self.link.post({node: requests[node] for node in requests if node in waiting})
        began, patience = time.monotonic(), self.settings.round_timeout
        results: dict[int, T] = {}
        while True:
            for arrival in self._listen():
                if arrival.node in waiting:
                    waiting.remove(arrival.node)
                    try:
                        results[arrival.node] = read(arrival.node, _usable(arrival))
                    except (ValueError, KeyError, TypeError) as reason:
                        self._fail(names[arrival.node], str(reason))
            elapsed = time.monotonic() - began
            if waiting and len(results.keys() & voters) >= share * len(voters):
                # A device that is always slow would otherwise never be heard.
                usual = max(max(self._reply_seconds[node]) for node in waiting)
                patience = min(patience, max(2 * elapsed, 1.5 * usual) + GRACE_SECONDS)
            if not waiting or elapsed > patience:
                break
            time.sleep(POLL_SECONDS[self.simulated])
        for node in sorted(waiting):
            self._fail(names[node], f"no reply within {patience:.0f} s (see `round-timeout`)")
        return {node: results[node] for node in requests if node in results}

    def drop(self, device: str, reason: str) -> None:
        log.warning("Dropped the reply of %s: %s", device, reason)
        self.dropped.append({"device": device, "reason": reason})

    def _fail(self, name: str, reason: str) -> None:
        if self.simulated:
            raise RunError(f"The simulation's node {name} failed: {reason}")
        self.drop(name, reason)

    def _all_declared(self) -> bool:
        return self._online <= self.declarations.keys() | self.complaints.keys()

    def _enough_to_sum(self) -> bool:
        preparing = [node for node in self.declarations.values() if not node.revision]
        return not preparing or len(self.declarations) < MIN_PARTICIPANTS

    def _wait(self, condition: Callable[[], bool], seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while True:
            self.greet()
            self._listen()
            if condition() or time.monotonic() > deadline:
                return condition()
            time.sleep(POLL_SECONDS[self.simulated])

    def _call_roll(self) -> None:
        if time.monotonic() - self._last_roll_call >= ROLL_CALL_SECONDS:
            self._online = set(self.link.grid.get_node_ids())
            self._last_roll_call = time.monotonic()
            self.keep_only(self._online)

    def _listen(self) -> list[Arrival]:
        """Take in what has arrived. Any reply may bring news of its node."""
        self._call_roll()
        arrivals = self.link.collect(self._online)
        for arrival in arrivals:
            news = self.take_news(arrival.node, arrival.reply.header if arrival.reply else {})
            if arrival.node in self._greeted:
                self._greeted.remove(arrival.node)
                if not news:
                    self.turn_away(arrival.node, arrival.reason or "it declared nothing")
            elif arrival.reply:
                self._reply_seconds[arrival.node].append(arrival.seconds)
        return arrivals


def _usable(arrival: Arrival) -> Packet:
    if arrival.reply is None:
        raise ValueError(arrival.reason)
    if "fatal" in arrival.reply.header:
        raise ValueError(arrival.reply.header["fatal"])
    if arrival.reply.header.get("preparing"):
        raise ValueError("it is preparing its features")
    return arrival.reply

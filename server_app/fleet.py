"""Who takes part in a run: greeting nodes, and asking them with a quorum and a deadline."""

import json
import math
import secrets
import time
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np
from flwr.serverapp import Grid
from pydantic import ValidationError

from fedweave_core.blueprint import Blueprint, Declaration
from fedweave_core.errors import FedweaveError, RunError
from fedweave_core.progress import log
from fedweave_core.secure_sum import MIN_PARTICIPANTS
from fedweave_core.settings import Settings
from fedweave_core.wire import Packet
from server_app.agreement import agree, left_out, objection
from server_app.link import Arrival, Link

POLL_SECONDS = {True: 0.005, False: 0.15}  # by whether the fleet is simulated
ROLL_CALL_SECONDS = 0.5
RETRY_SECONDS = 20.0  # before a node that failed or was refused is greeted again
GRACE_SECONDS = 10.0  # that a quorum waits for the rest, on top of the time it took itself
PREPARATION_GRACE_SECONDS = 60.0

T = TypeVar("T")


class Fleet:
    """The nodes of a run. A real one may come and go; a simulated one must always answer."""

    def __init__(self, grid: Grid, settings: Settings) -> None:
        self.settings = settings
        self.link = Link(grid, settings.round_timeout)
        self.blueprint: Blueprint | None = None
        self.declarations: dict[int, Declaration] = {}
        self.dropped: list[dict[str, str]] = []
        self._context = {"run": secrets.token_hex(8), "settings": json.dumps(settings.plain())}
        self._online: set[int] = set()
        self._last_roll_call = -math.inf
        self._greeted: set[int] = set()  # whose request in flight is a greeting
        self._retry_at: dict[int, float] = {}
        self._complaints: dict[int, str] = {}
        self._response_seconds: dict[int, float] = {}

    @property
    def simulated(self) -> bool:
        return any(node.shares for node in self.declarations.values())

    @property
    def ready(self) -> dict[int, Declaration]:
        """The nodes that can take a request now, by name."""
        busy = self.link.busy
        free = [(n, d) for n, d in self.declarations.items() if d.revision and n not in busy]
        return dict(sorted(free, key=lambda item: item[1].name))

    def idle_nodes(self) -> list[int]:
        """The connected nodes with no request in flight, after a short wait for the busy ones."""
        deadline = time.monotonic() + GRACE_SECONDS
        self._listen()
        while self.link.busy and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS[False])
            self._listen()
        return sorted(self._online - self.link.busy)

    def name_of(self, node: int) -> str:
        return self.declarations[node].name if node in self.declarations else f"node {node}"

    def request(
        self, kind: str, arrays: dict[str, np.ndarray] | None = None, **fields: Any
    ) -> Packet:
        """A request that carries all that a freshly started node needs to answer it."""
        blueprint = self.blueprint.model_dump_json() if self.blueprint else None
        return Packet(
            {**self._context, "blueprint": blueprint, "kind": kind, **fields}, arrays or {}
        )

    def assemble(self, blueprint: Blueprint | None = None) -> Blueprint:
        """Wait for the first nodes, and hold them to `blueprint` or to one they agree on."""
        self.wait_for_nodes(self.settings.min_nodes)
        if not self.simulated:
            self._wait(self._all_declared, self.settings.join_timeout)
            self._wait(self._enough_to_sum, PREPARATION_GRACE_SECONDS)
        self.blueprint = blueprint or agree(list(self.declarations.values()), self.settings)
        for node, declaration in list(self.declarations.items()):
            self._admit(node, declaration)
        self.wait_for_nodes(self.settings.min_nodes)
        return self.blueprint

    def wait_for_nodes(self, count: int = 1) -> None:
        """Wait for `count` ready nodes, or all of a simulation. Time spent extracting is free."""

        def needed() -> int:
            return max((d.shares or count for d in self.declarations.values()), default=count)

        while not self._wait(lambda: len(self.ready) >= needed(), self.settings.join_timeout):
            if len(self.declarations) < needed():
                problems = [f"\n{self.name_of(n)}: {why}" for n, why in self._complaints.items()]
                raise RunError(
                    f"Only {len(self.declarations)} of {needed()} nodes joined within "
                    f"{self.settings.join_timeout:g} s. Run `fedweave doctor` on the devices, or "
                    f"change `min-nodes` or `join-timeout`.{''.join(problems)}"
                )

    def ask(
        self,
        requests: Mapping[int, Packet],
        read: Callable[[int, Packet], T],
        *,
        quorum: float | None = None,
    ) -> dict[int, T]:
        """Send requests, and return what `read` makes of the replies that come in time.

        `read` raises ValueError, KeyError or TypeError for a bad reply, which is then dropped.
        """
        share = 1.0 if self.simulated else quorum or self.settings.quorum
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
            if waiting and len(results) >= share * len(requests):
                # A device that is always slow would otherwise never be heard.
                usual = max(self._response_seconds.get(node, 0.0) for node in waiting)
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
        return self._online <= self.declarations.keys() | self._complaints.keys()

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

    def greet(self) -> None:
        """Ask the nodes that are new, or still preparing, what they hold. This does not wait."""
        self._call_roll()
        now = time.monotonic()
        strangers = {
            node
            for node in self._online - self.link.busy - self.ready.keys()
            if self._retry_at.get(node, now) <= now
        }
        if strangers:
            self._greeted |= strangers
            self.link.post(dict.fromkeys(sorted(strangers), self.request("greet")))

    def _call_roll(self) -> None:
        if time.monotonic() - self._last_roll_call < ROLL_CALL_SECONDS:
            return
        self._online = set(self.link.grid.get_node_ids())
        self._last_roll_call = time.monotonic()
        for node in self.declarations.keys() - self._online:
            log.warning("%s went offline.", self.declarations.pop(node).name)

    def _listen(self) -> list[Arrival]:
        """Take in what has arrived. Any reply may bring news of its node."""
        self._call_roll()
        arrivals = self.link.collect(self._online)
        for arrival in arrivals:
            node, header = arrival.node, arrival.reply.header if arrival.reply else {}
            if "fatal" in header and not any(d.shares is None for d in self.declarations.values()):
                kinds = {kind.__name__: kind for kind in FedweaveError.__subclasses__()}
                raise kinds.get(str(header.get("type")), RunError)(str(header["fatal"]))
            if header.get("declaration"):
                self._receive_declaration(node, header["declaration"])
            elif header.get("preparing"):
                if node in self.declarations:
                    waiting = self.declarations[node].model_copy(update={"revision": ""})
                    self.declarations[node] = waiting
            elif node in self._greeted:
                self._turn_away(node, arrival.reason or "it declared nothing")
            if arrival.reply and node not in self._greeted:
                self._response_seconds[node] = arrival.seconds
            self._greeted.discard(node)
        return arrivals

    def _receive_declaration(self, node: int, text: Any) -> None:
        try:
            declaration = Declaration.model_validate_json(text)
        except ValidationError as error:
            detail = error.errors()[0]
            self._turn_away(node, f"its declaration is invalid at {detail['loc']}: {detail['msg']}")
        else:
            self._admit(node, declaration)

    def _admit(self, node: int, declaration: Declaration) -> None:
        others = [known for other, known in self.declarations.items() if other != node]
        reason = objection(declaration, self.blueprint) if self.blueprint else ""
        if any(known.name == declaration.name for known in others):
            reason = "another node has the same name. Give each device its own `name`"
        if any((known.shares is None) != (declaration.shares is None) for known in others):
            reason = "some nodes name their own `data` and some do not. Set it on every device"
        if reason:
            if declaration.shares and all(known.shares for known in others):
                raise RunError(f"The simulation's node {declaration.name} is refused: {reason}.")
            self._turn_away(node, reason, declaration.name)
            return
        previous, self.declarations[node] = self.declarations.get(node), declaration
        self._complaints.pop(node, None)
        if declaration.shares or (previous and previous.revision == declaration.revision):
            return
        state = "is ready" if declaration.revision else "is extracting features"
        log.info("%s %s (%s).", declaration.name, state, ", ".join(declaration.sensors))
        if self.blueprint and (unknown := left_out(declaration, self.blueprint)):
            log.warning(
                "%s has %s, which the run began without. Start a new run to include them.",
                declaration.name,
                ", ".join(unknown),
            )

    def _turn_away(self, node: int, reason: str, name: str = "") -> None:
        if self._complaints.get(node) != reason:
            log.warning("%s cannot take part: %s", name or self.name_of(node), reason)
        self._complaints[node] = reason
        self._retry_at[node] = time.monotonic() + RETRY_SECONDS
        self.declarations.pop(node, None)


def _usable(arrival: Arrival) -> Packet:
    if arrival.reply is None:
        raise ValueError(arrival.reason)
    if "fatal" in arrival.reply.header:
        raise ValueError(arrival.reply.header["fatal"])
    if arrival.reply.header.get("preparing"):
        raise ValueError("it is preparing its features")
    return arrival.reply

"""Ask the devices for vectors, and get those of their totals that hide each device."""

import secrets
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Generic

import numpy as np

from fedweave_core.progress import log
from fedweave_core.protocol.declaration import Declaration
from fedweave_core.protocol.messages.base import C, SumRequest
from fedweave_core.protocol.messages.unmask import Unmask
from fedweave_core.protocol.secure_sum.ring import Slot
from fedweave_core.protocol.secure_sum.server import RunningSum
from fedweave_core.protocol.secure_sum.terms import Addend, Circle, Opening, Terms
from server_app.nodes.fleet import Fleet
from server_app.sums.disclosures import ROUND_TOPIC, Devices, Disclosures

ATTEMPTS = 3
NEARLY_ALL = 0.9  # of the nodes; with fewer, a first attempt at an important sum is not unmasked


@dataclass(frozen=True)
class Wanted:
    """A total to ask for."""

    slot: Slot
    devices: Devices | None  # None for samples that no device owns
    topic: str = ""  # shared by totals of the same numbers, which could be subtracted
    least: int = 2  # devices
    owners: Devices | None = None  # those that count towards `least`, if others add only filler
    of_training: bool = False


@dataclass(frozen=True)
class Summed:
    """A total, and the devices in it."""

    values: np.ndarray
    devices: Devices


@dataclass(frozen=True)
class Outcome(Generic[C]):
    """A total that could not be had is absent."""

    totals: dict[str, Summed]  # by slot
    replies: dict[int, C]  # by node, without their addends
    silent: set[int]  # the nodes that were asked in vain


@dataclass
class _Planned:
    """A sum that is under way."""

    want: Wanted
    devices: Devices
    nodes: dict[int, str]  # their names
    hosted: Mapping[int, Devices]
    running: RunningSum
    arrived: Devices = frozenset()

    def add(self, node: int, addend: Addend, untrained: Set[str]) -> None:
        self.running.add(self.nodes[node], addend)
        own = self.hosted[node] & self.devices
        self.arrived |= own - untrained if self.want.of_training else own


class Summation:
    """A simulation takes the same steps, but skips the masks, which cancel anyway."""

    def __init__(self, fleet: Fleet, disclosures: Disclosures) -> None:
        self.fleet, self.disclosures = fleet, disclosures

    @property
    def alone(self) -> bool:
        """In a fleet of one, the model itself is all that device's own."""
        devices = self.fleet.devices
        return len(devices) <= 1 and len(self.disclosures.devices | devices.keys()) == 1

    @property
    def hides(self) -> bool:
        return self.fleet.policy.hides_devices and not self.alone

    def insist(
        self, request: SumRequest[C], wanted: Sequence[Wanted], *, everyone: bool = False
    ) -> Outcome[C]:
        """For totals that are taken once. A node is left out only after it has failed twice."""
        result: Outcome[C] = Outcome({}, {}, set())
        failures: Counter[int] = Counter()
        for attempt in range(ATTEMPTS):
            self.fleet.settle()
            outcome = self.take(
                request,
                [want for want in wanted if want.slot.name not in result.totals],
                quorum=1,
                everyone=everyone and not attempt,
                without={node for node, count in failures.items() if count > 1},
                share=0 if attempt else NEARLY_ALL,
            )
            result.totals.update(outcome.totals)
            result.replies.update(outcome.replies)
            failures.update(outcome.silent)
            if len(result.totals) == len(wanted) or not outcome.silent:
                break
        return result

    def take(
        self,
        request: SumRequest[C],
        wanted: Sequence[Wanted],
        *,
        quorum: float | None = None,
        voters: Set[int] = frozenset(),
        everyone: bool = False,
        without: Set[int] = frozenset(),
        share: float = 0,
    ) -> Outcome[C]:
        """One attempt, with the ready nodes. Nothing is unmasked unless `share` of them answer."""
        fleet = self.fleet
        self.disclosures.note_devices(fleet.devices)
        ready = {n: d for n, d in fleet.requests.ready.items() if n not in without}
        sums = {w.slot.name: planned for w in wanted if (planned := self._plan(w, ready))}
        members = {node: ready[node] for planned in sums.values() for node in planned.nodes}
        circles = {name: planned.running.circle for name, planned in sums.items()}
        masking = any(circle.masked for circle in circles.values())
        keys = {node.name: node.public_key for node in members.values() if masking}
        terms = Terms(session=secrets.token_hex(16), circles=circles, keys=keys)
        request = request.model_copy(update={"terms": terms})
        asked = [node for node in ready if everyone or node in members]

        def add(node: int, reply: C) -> C:
            if not reply.addends.keys() <= set(terms.slots_of(ready[node].name)):
                raise ValueError("it adds to a sum that it is not in")
            for name, addend in reply.addends.items():
                sums[name].add(node, addend, reply.dropped.keys())
            return reply.model_copy(update={"addends": {}})

        size = sum(circle.slot.nbytes for circle in circles.values())
        replies = fleet.requests.ask(
            dict.fromkeys(asked, request), quorum=quorum, voters=voters, take=add, reply_bytes=size
        )
        uploads = [(p.want.slot, p.devices or fleet.devices) for p in sums.values()]
        fleet.traffic.imagine_sums(request, uploads, masked=self.hides)

        enough = len(replies) >= share * len(asked)
        released = {name: p for name, p in sums.items() if enough and self._release(p)}
        self._write_down([planned.want.topic for planned in released.values()])
        revealed, mute = self._unmask(terms.session, released, quorum)
        totals = {}
        for name, planned in released.items():
            try:
                values = planned.running.total(revealed[name])
                request.check_total(name, values)
                totals[name] = Summed(values, planned.arrived)
            except ValueError as reason:
                fleet.requests.drop("the fleet", f"the total '{name}' is discarded, as {reason}")
        return Outcome(totals, replies, (set(asked) - replies.keys()) | mute)

    def _plan(self, want: Wanted, ready: Mapping[int, Declaration]) -> _Planned | None:
        """The sum over as many of the wanted devices as may be in it now."""
        hosted = {n: self.fleet.hosted.get(n, frozenset()) & (want.devices or set()) for n in ready}
        devices = self._allowed(want, frozenset().union(*hosted.values()))
        nodes = {n: ready[n].name for n in ready if want.devices is None or hosted[n] & devices}
        if not nodes:
            return None
        order = secrets.SystemRandom().sample(list(nodes.values()), len(nodes))
        masked = self.hides and self.fleet.hosting.masks and len(nodes) > 1
        running = RunningSum(Circle(slot=want.slot, nodes=order, masked=masked))
        return _Planned(want, devices, nodes, hosted, running)

    def _release(self, planned: _Planned) -> bool:
        """Whether the total of the devices that arrived may be known. If so, it is recorded."""
        want, running, devices = planned.want, planned.running, planned.arrived
        if running.circle.masked and not running.circle.holds_together(running.arrived):
            return False
        if want.devices is None:
            return bool(running.arrived)
        if not devices or self._allowed(want, devices) != devices:
            return False
        if want.topic and self.fleet.policy.hides_devices:  # a fleet of one may grow
            self.disclosures.record(want.topic, devices)
        return True

    def _allowed(self, want: Wanted, devices: Devices) -> Devices:
        if not self.hides:
            return devices
        if want.topic:
            devices = self.disclosures.allowed(want.topic, devices)
        counted = devices if want.owners is None else devices & want.owners
        return devices if len(counted) >= want.least else frozenset()

    def _write_down(self, topics: Collection[str]) -> None:
        """Before anything is unmasked. A full disk stops no round, but does stop the start."""
        try:
            self.disclosures.save()
        except OSError as error:
            if not any(topic.startswith(ROUND_TOPIC) for topic in topics):
                raise
            log.warning("Cannot write %s: %s.", self.disclosures.path, error.strerror)

    def _unmask(
        self, session: str, sums: Mapping[str, _Planned], quorum: float | None
    ) -> tuple[dict[str, dict[str, np.ndarray]], set[int]]:
        """What each node revealed, by slot and name; and the nodes that did not answer."""
        openings: dict[int, dict[str, Opening]] = defaultdict(dict)
        for slot, planned in sums.items():
            for node, name in planned.nodes.items():
                if planned.running.circle.masked and name in planned.running.arrived:
                    openings[node][slot] = planned.running.opening(name)
        requests = {node: Unmask(session=session, openings=own) for node, own in openings.items()}
        replies = self.fleet.requests.ask(requests, quorum=quorum) if requests else {}
        revealed: dict[str, dict[str, np.ndarray]] = {slot: {} for slot in sums}
        for node, reply in replies.items():
            for slot in openings[node]:
                revealed[slot][sums[slot].nodes[node]] = reply.seeds[slot].padded()
        return revealed, requests.keys() - replies.keys()

"""Ask the devices for vectors, and get those of their totals that hide each device."""

import secrets
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Generic

import numpy as np

from fedweave_core.progress import log
from fedweave_core.protocol.messages.base import C, SumRequest
from fedweave_core.protocol.messages.unmask import Unmask
from fedweave_core.protocol.secure_sum.ring import Slot
from fedweave_core.protocol.secure_sum.server import RunningSum
from fedweave_core.protocol.secure_sum.terms import Circle, Terms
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


class Summation:
    """A simulation takes the same steps, but skips the masks, which cancel anyway."""

    def __init__(self, fleet: Fleet, disclosures: Disclosures) -> None:
        self.fleet, self.disclosures = fleet, disclosures

    @property
    def alone(self) -> bool:
        """In a fleet of one, the model itself is all that device's own."""
        self.disclosures.note_devices(self.fleet.devices.keys() - self.disclosures.devices)
        return len(self.disclosures.devices) == 1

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
        fleet, hides = self.fleet, self.hides
        ready = {n: d for n, d in fleet.requests.ready.items() if n not in without}
        hosted = {node: fleet.hosted.get(node, frozenset()) for node in ready}
        planned = {}
        for want in wanted:
            devices = self._allowed(want, _among(want, hosted.values()), hides)
            if nodes := [n for n in ready if want.devices is None or hosted[n] & devices]:
                secrets.SystemRandom().shuffle(nodes)
                masked = hides and fleet.hosting.masks and len(nodes) > 1
                circle = Circle(slot=want.slot, nodes=[ready[n].name for n in nodes], masked=masked)
                planned[want.slot.name] = want, devices, RunningSum(circle)
        sums = {name: running for name, (_, _, running) in planned.items()}
        ids = {declaration.name: node for node, declaration in ready.items()}
        members = {name for running in sums.values() for name in running.circle.nodes}
        masking = any(running.circle.masked for running in sums.values())
        terms = Terms(
            session=secrets.token_hex(16),
            circles={name: running.circle for name, running in sums.items()},
            keys={name: ready[ids[name]].public_key for name in members} if masking else {},
        )
        request = request.model_copy(update={"terms": terms})
        asked = [node for node in ready if everyone or ready[node].name in members]

        def add(node: int, reply: C) -> C:
            if not reply.addends.keys() <= set(terms.slots_of(ready[node].name)):
                raise ValueError("it adds to a sum that it is not in")
            for name, addend in reply.addends.items():
                sums[name].add(ready[node].name, addend)
            return reply.model_copy(update={"addends": {}})

        size = sum(r.circle.slot.size * r.circle.slot.bits // 8 for r in sums.values())
        replies = fleet.requests.ask(
            dict.fromkeys(asked, request), quorum=quorum, voters=voters, take=add, reply_bytes=size
        )
        uploads = [
            (w.slot, fleet.devices if w.devices is None else d) for w, d, _ in planned.values()
        ]
        fleet.traffic.imagine_sums(request, uploads, masked=hides)

        dropped = {
            d for node, reply in replies.items() for d in hosted[node] & reply.dropped.keys()
        }
        released = {}
        for name, (want, devices, running) in planned.items():
            devices &= _among(want, (hosted[ids[node]] for node in running.arrived))
            devices -= dropped if want.of_training else set()
            if (
                len(replies) >= share * len(asked)
                and (devices if want.devices is not None else running.arrived)
                and self._allowed(want, devices, hides) == devices
                and (not running.circle.masked or running.circle.holds_together(running.arrived))
            ):
                released[name] = devices
                if hides and want.topic and want.devices is not None:
                    self.disclosures.record(want.topic, devices)
        self._write_down([planned[name][0].topic for name in released])

        revealed, mute = self._unmask(terms.session, {n: sums[n] for n in released}, ids, quorum)
        totals = {}
        for name, devices in released.items():
            try:
                values = sums.pop(name).total(revealed.get(name, {}))
                request.check_total(name, values)
                totals[name] = Summed(values, devices)
            except ValueError as reason:
                fleet.requests.drop("the fleet", f"the total '{name}' is discarded, as {reason}")
        return Outcome(totals, replies, set(asked) - replies.keys() | mute)

    def _allowed(self, want: Wanted, devices: Devices, hides: bool) -> Devices:
        if not hides or want.devices is None:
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
        self,
        session: str,
        sums: Mapping[str, RunningSum],
        ids: Mapping[str, int],
        quorum: float | None,
    ) -> tuple[dict[str, dict[str, np.ndarray]], set[int]]:
        """What each node revealed, by slot and name; and the nodes that did not answer."""
        masked = {name: running for name, running in sums.items() if running.circle.masked}
        requests = {}
        for member, node in ids.items():
            if own := {name: r for name, r in masked.items() if member in r.arrived}:
                requests[node] = Unmask(
                    session=session,
                    openings={name: running.opening(member) for name, running in own.items()},
                    degrees={name: running.circle.degree for name, running in own.items()},
                )
        replies = self.fleet.requests.ask(requests, quorum=quorum) if requests else {}
        revealed = {
            name: {m: replies[ids[m]].seeds[name] for m in running.arrived if ids[m] in replies}
            for name, running in masked.items()
        }
        return revealed, requests.keys() - replies.keys()


def _among(want: Wanted, hosted: Iterable[Devices]) -> Devices:
    return frozenset().union(*(devices & (want.devices or set()) for devices in hosted))

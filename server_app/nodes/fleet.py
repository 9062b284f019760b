"""The devices of a run, and waiting for enough of them."""

import hashlib
import math
from collections.abc import Callable, Set
from dataclasses import dataclass
from typing import Any, get_args

from fedweave_core.errors import RunError
from fedweave_core.progress import log
from fedweave_core.protocol.declaration import Declaration, Device
from fedweave_core.protocol.model_spec import ModelSpec
from fedweave_core.protocol.policy import VALIDATION_PANEL, Policy, check_deployable
from fedweave_core.protocol.split_choice import Instruction, SplitChoice
from fedweave_core.readers.splits.fair_share import choose
from fedweave_core.samples import Grouping, HeldOut, Split
from server_app.nodes.admission import agree
from server_app.nodes.requests import Requests

REMINDER_SECONDS = 300.0
RETURN_SECONDS = 60.0  # for a restarted worker to read its features again


@dataclass(frozen=True)
class HostedDevice:
    """A device, where it is, and which of the model's modalities it has."""

    declared: Device
    node: int
    modalities: frozenset[str]


def device_id(name: str) -> int:
    """What a strategy calls a device. It follows from the name, so it survives restarts."""
    return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=7).digest()) + 2


class Fleet:
    """A real node may come and go; a simulated one must always answer."""

    def __init__(self, requests: Requests, spec: ModelSpec) -> None:
        self.requests, self.settings, self.traffic = requests, requests.settings, requests.traffic
        self.spec = spec  # in a new run, it has no classes until the census has found them
        self.hosting, self.policy = requests.roster.hosting, Policy.of(self.settings)
        self.devices: dict[str, HostedDevice] = {}  # every device seen in this run
        self.names: dict[int, str] = {}  # by id
        self.available: list[int] = []  # the ids of those that have training samples now
        self.hosted: dict[int, frozenset[str]] = {}  # their names, by node
        self.validators: frozenset[str] = frozenset()  # devices that have validation samples
        self.panel = 1.0
        self._revisions: dict[int, str] = {}
        self._declared: dict[str, Declaration] = {}  # by every node seen in this run
        self._most_nodes = 0

    @property
    def data_fields(self) -> dict[str, Any]:
        """The fields that every `DataRequest` has."""
        return {"spec": self.spec, "panel": self.panel}

    @property
    def common_test(self) -> bool:
        """Whether there are test samples that belong to no device."""
        return any(node.common_test for node in self.requests.roster.declarations.values())

    @property
    def grouping(self) -> Grouping:
        """What the samples' groups are. Where nodes differ, the smallest kind."""
        return min((n.grouping for n in self._declared.values()), key=get_args(Grouping).index)

    @property
    def held_out(self) -> dict[Split, HeldOut]:
        """What the validation and the test split hold out. Where nodes differ, the least."""
        claims = [claim for node in self._declared.values() for claim in node.held_out.items()]
        return dict(sorted(claims, key=lambda claim: -get_args(HeldOut).index(claim[1])))

    @property
    def dropped_copies(self) -> int:
        """How many held-out rows were left out for repeating those of another side."""
        return sum(node.dropped_copies for node in self._declared.values())

    @property
    def dealt(self) -> bool:
        return any(node.dealt for node in self._declared.values())

    @property
    def test_groups(self) -> int | None:
        return next((node.test_groups for node in self._declared.values()), None)

    @property
    def light(self) -> frozenset[str]:
        """The light devices seen in this run."""
        return frozenset(name for name, own in self.devices.items() if own.declared.light)

    @property
    def trainers(self) -> list[int]:
        """The ids of those that can take a round now."""
        return [i for i in self.available if not self.devices[self.names[i]].declared.light]

    def modalities_of(self, device: int) -> Set[str]:
        return self.devices[self.names[device]].modalities

    def refresh(self, least: int = 1) -> None:
        """Wait for a quorum, and list its devices. That is free while nothing changes."""
        self._most_nodes = _wait_for_quorum(self.requests, least, self._most_nodes)
        self.list_devices()

    def list_devices(self) -> None:
        """Take in the devices of the nodes that are ready now."""
        ready = self.requests.ready
        revisions = {node: declaration.revision for node, declaration in ready.items()}
        if revisions == self._revisions:
            return
        self._revisions, self.hosted = revisions, {}
        for node, declaration in ready.items():
            own = {
                device.name: HostedDevice(device, node, frozenset(usable))
                for device in declaration.devices
                if (usable := self.spec.sensors.keys() & device.modalities)
            }
            self.devices |= own
            self._declared[declaration.name] = declaration
            self.hosted[node] = frozenset(own)
        ids = {device_id(name): name for names in self.hosted.values() for name in names}
        self.names |= ids
        self.available = sorted(i for i, name in ids.items() if self.devices[name].declared.samples)
        rows = {n: sum(d.declared.rows.get("val", {}).values()) for n, d in self.devices.items()}
        self.validators = frozenset(name for name, count in rows.items() if count)
        # No one node's count decides how much the others may validate.
        counted = sum(min(count, 4 * VALIDATION_PANEL) for count in rows.values())
        self.panel = min(1.0, VALIDATION_PANEL / max(counted, 1))

    def settle(self) -> None:
        """Before a sum that is taken once, give the connected nodes a moment to get ready."""
        _wait_for_stragglers(self.requests, RETURN_SECONDS)
        self.refresh()


def assemble(
    requests: Requests,
    spec: ModelSpec | None,
    keep_split: Callable[[SplitChoice], None],
    earlier: SplitChoice | None,
) -> Fleet:
    """Wait for the first nodes, and hold them to `spec` or to one that they agree on."""
    roster, settings = requests.roster, requests.settings
    most = _wait_for_quorum(requests, settings.min_nodes, 0)
    if roster.hosting.masks:
        check_deployable(settings)
    _wait_for_founders(requests, most, resumed=spec is not None)
    fleet = Fleet(requests, spec or agree(list(roster.declarations.values()), settings))
    roster.hold_to(fleet.spec)
    if not requests.split and _choose_split(requests, keep_split, earlier):
        _wait_for_founders(requests, most, resumed=False)
    fleet.refresh(settings.min_nodes)
    return fleet


def _wait_for_founders(requests: Requests, most: int, *, resumed: bool) -> None:
    roster = requests.roster
    _wait_for_stragglers(requests, RETURN_SECONDS if resumed else math.inf)
    while not resumed and (slow := sorted(map(roster.name_of, roster.preparing))):
        # The start is most of the model, and one node that joins later cannot be summed into it.
        log.info("Waiting for the features of %s. Stop a node to begin without.", ", ".join(slow))
        requests.wait_until(lambda: not roster.preparing, REMINDER_SECONDS)
    _wait_for_quorum(requests, requests.settings.min_nodes, most)


def _choose_split(
    requests: Requests, keep: Callable[[SplitChoice], None], earlier: SplitChoice | None
) -> bool:
    """Choose what the fleet holds out. True if a node must split its rows anew for that."""
    declarations = requests.roster.declarations
    offers = {own.name: own.offer for own in declarations.values() if own.offer}
    if not offers:
        return False
    keep(choice := choose(offers, earlier))
    requests.split = choice
    moved = [
        node
        for node, own in declarations.items()
        if own.offer
        and choice.for_device(own.name).effective(own.offer) != Instruction().effective(own.offer)
    ]
    for node in moved:
        requests.roster.greet_anew(node)
    return bool(moved)


def _wait_for_stragglers(requests: Requests, seconds: float) -> None:
    def all_heard() -> bool:
        return requests.online <= requests.ready.keys() | requests.roster.complaints.keys()

    requests.wait_until(all_heard, min(seconds, requests.settings.join_timeout))


def _wait_for_quorum(requests: Requests, least: int, most: int) -> int:
    """Wait for a quorum of the largest fleet seen so far, whose size is `most` and the result.

    A few nodes must not spend the rounds alone. A simulation needs all. Extraction time is free.
    """
    roster, settings = requests.roster, requests.settings

    def answering() -> int:
        return len(roster.declarations.keys() | roster.preparing)

    def needed() -> int:
        nonlocal most
        most = max(most, len(roster.declarations))
        count = max(least, math.ceil(settings.quorum * most))
        return max((node.shares or count for node in roster.declarations.values()), default=count)

    while not requests.wait_until(lambda: len(requests.ready) >= needed(), settings.join_timeout):
        if answering() < needed():
            problems = "".join(f"\n{complaint}" for complaint in roster.complaints.values())
            raise RunError(
                f"Only {answering()} of {needed()} nodes joined within "
                f"{settings.join_timeout:g} s. Run `fedweave doctor` on the devices, or "
                f"change `min-nodes`, `quorum` or `join-timeout`.{problems}"
            )
    return most

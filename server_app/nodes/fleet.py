"""The nodes of a run, once they have agreed on a model."""

import hashlib
import math
from collections.abc import Set
from dataclasses import dataclass

from fedweave_core.errors import RunError
from fedweave_core.protocol.declaration import Device
from fedweave_core.protocol.model_spec import ModelSpec
from fedweave_core.protocol.policy import policy_for
from fedweave_core.protocol.secure_sum import MIN_PARTICIPANTS
from server_app.nodes.admission import agree
from server_app.nodes.requests import Requests

PREPARATION_GRACE_SECONDS = 60.0


@dataclass(frozen=True)
class HostedDevice:
    """A device, where it is, and which of the model's modalities it has."""

    declared: Device
    node: int
    modalities: frozenset[str]


def device_id(name: str) -> int:
    """A node id that follows from the name, so it survives restarts."""
    return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=7).digest()) + 2


class Fleet:
    """A real node may come and go; a simulated one must always answer."""

    def __init__(self, requests: Requests, spec: ModelSpec) -> None:
        self.requests, self.spec, self.settings = requests, spec, requests.settings
        self.hosting = requests.roster.hosting
        self.policy = policy_for(self.settings, simulated=self.hosting.simulated)
        self.devices: dict[int, HostedDevice] = {}  # every device seen in this run
        self.available: list[int] = []  # those that can train now
        self._revisions: dict[int, str] = {}
        self._most_nodes = 0

    def refresh(self, least: int = 1) -> None:
        """Wait for a quorum, and list its devices. That is free while nothing changes."""
        self._most_nodes = _wait_for_quorum(self.requests, least, self._most_nodes)
        ready = self.requests.ready
        revisions = {node: declaration.revision for node, declaration in ready.items()}
        if revisions == self._revisions:
            return
        hosted = {
            device_id(device.name): HostedDevice(device, node, frozenset(usable))
            for node, declaration in ready.items()
            for device in declaration.devices
            if (usable := self.spec.sensors.keys() & device.modalities)
        }
        self.devices |= hosted
        self._revisions, self.available = revisions, sorted(hosted)

    def modalities_of(self, device: int) -> Set[str]:
        return self.devices[device].modalities


def assemble(requests: Requests, spec: ModelSpec | None) -> Fleet:
    """Wait for the first nodes, and hold them to `spec` or to one that they agree on."""
    roster, settings = requests.roster, requests.settings

    def all_declared() -> bool:
        return requests.online <= roster.declarations.keys() | roster.complaints.keys()

    def enough_to_sum() -> bool:
        nodes = roster.declarations.values()
        return all(node.revision for node in nodes) or len(nodes) < MIN_PARTICIPANTS

    most = _wait_for_quorum(requests, settings.min_nodes, 0)
    if not roster.hosting.dependable:
        requests.wait_until(all_declared, settings.join_timeout)
        _wait_for_quorum(requests, settings.min_nodes, most)
        requests.wait_until(enough_to_sum, PREPARATION_GRACE_SECONDS)
    fleet = Fleet(requests, spec or agree(list(roster.declarations.values()), settings))
    roster.hold_to(fleet.spec)
    fleet.refresh(settings.min_nodes)
    return fleet


def _wait_for_quorum(requests: Requests, least: int, most: int) -> int:
    """Wait for a quorum of the largest fleet seen so far, whose size is `most` and the result.

    A few nodes must not spend the rounds alone. A simulation needs all. Extraction time is free.
    """
    roster, settings = requests.roster, requests.settings

    def needed() -> int:
        nonlocal most
        most = max(most, len(roster.declarations))
        count = max(least, math.ceil(settings.quorum * most))
        return max((node.shares or count for node in roster.declarations.values()), default=count)

    while not requests.wait_until(lambda: len(requests.ready) >= needed(), settings.join_timeout):
        if (answering := len(roster.declarations) + len(roster.reading)) < needed():
            problems = "".join(f"\n{complaint}" for complaint in roster.complaints.values())
            raise RunError(
                f"Only {answering} of {needed()} nodes joined within "
                f"{settings.join_timeout:g} s. Run `fedweave doctor` on the devices, or "
                f"change `min-nodes`, `quorum` or `join-timeout`.{problems}"
            )
    return most

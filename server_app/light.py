"""Rounds in a fleet with light devices, which teach the start and never the network."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from fedweave_core.errors import RunError
from fedweave_core.protocol.start import Blend
from server_app.sums.summation import Summation, Summed


@dataclass(frozen=True)
class Trainers:
    """The devices that take the rounds. Without light ones, the fleet's own quorum covers them."""

    summation: Summation

    @property
    def shortage(self) -> str:
        """Why no round can be trained, or "" if one can."""
        if not self.summation.fleet.light or len(known := self._known) >= self._least:
            return ""
        if not known:
            return "Every device with training samples is light"
        return f"Only {min(known)} can train, and the server must not see one device's updates"

    def wait_for_return(self) -> None:
        """After a power cut, the light devices may be back first."""
        fleet, seen = self.summation.fleet, self.summation.disclosures.devices

        def settled() -> bool:
            fleet.list_devices()
            return not self.shortage or seen <= fleet.devices.keys()

        if not settled():
            fleet.requests.wait_until(settled, fleet.settings.join_timeout)

    def wait_for_quorum(self) -> None:
        """Light devices fill the fleet's quorum, and must not leave the rounds to a few."""
        fleet, roster = self.summation.fleet, self.summation.fleet.requests.roster

        def needed() -> int:
            return max(self._least, math.ceil(fleet.settings.quorum * len(self._known)))

        def settled() -> bool:
            fleet.list_devices()
            return bool(self.shortage) or len(fleet.trainers) >= needed()

        while fleet.light and not fleet.requests.wait_until(settled, fleet.settings.join_timeout):
            nodes = {fleet.devices[name].node for name in self._known}
            if (count := len(nodes & roster.declarations.keys() | roster.preparing)) < needed():
                raise RunError(
                    f"Only {count} of the {needed()} devices that a round needs came within "
                    f"{fleet.settings.join_timeout:g} s; light ones do not count. Run `fedweave "
                    "doctor` on the others, or change `quorum` or `join-timeout`."
                )

    @property
    def _known(self) -> set[str]:
        fleet = self.summation.fleet
        return {name for name, own in fleet.devices.items() if own.declared.samples} - fleet.light

    @property
    def _least(self) -> int:
        return 2 if self.summation.hides else 1


class Vetoes:
    """The blends that would cost a light device a class. One that is away keeps its last word."""

    def __init__(self) -> None:
        self._devices: frozenset[str] = frozenset()
        self._blends: set[Blend] = set()

    def of(self, harm: Summed | None, blends: Sequence[Blend], count: int) -> list[bool]:
        """For each of `count` validated models, which begin with the round's under `blends`."""
        vetoed = (harm.values > 0.5).tolist() if harm else [False] * count
        found = {blend for blend, veto in zip(blends, vetoed, strict=False) if veto}
        if harm and harm.devices >= self._devices:
            self._devices, self._blends = harm.devices, found
        return [blend in found | self._blends for blend in blends] + vetoed[len(blends) :]

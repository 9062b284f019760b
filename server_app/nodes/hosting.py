"""Where the devices live. It decides how the server waits, and never what is learned."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from fedweave_core.protocol.declaration import Declaration


@dataclass(frozen=True)
class Hosting:
    """A simulation's nodes each host a share of the devices. A real node is one device."""

    name: str
    poll_seconds: float
    dependable: bool  # every node answers, nobody joins later, and the data stays as it is
    masks: bool
    keeps_model: bool
    device_per_node: bool  # so a node's messages are a device's traffic

    @property
    def cross_validates(self) -> bool:
        """Where masks hide the devices, the totals of overlapping folds could be subtracted."""
        return not self.masks

    @property
    def summary_fields(self) -> dict[str, bool]:
        return {"simulated": self is SIMULATED}


SIMULATED = Hosting(
    name="simulated",
    poll_seconds=0.005,
    dependable=True,
    masks=False,
    keeps_model=False,
    device_per_node=False,
)
REAL = Hosting(
    name="real",
    poll_seconds=0.15,
    dependable=False,
    masks=True,
    keeps_model=True,
    device_per_node=True,
)


def hosting_of(nodes: Iterable[Declaration]) -> Hosting:
    """Nodes of two kinds are never admitted together."""
    return SIMULATED if any(node.shares for node in nodes) else REAL


def hosting_in(summary: Mapping[str, Any]) -> Hosting:
    return SIMULATED if summary["simulated"] else REAL

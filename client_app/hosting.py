"""Where a node lives. It decides how the node answers and fails, and never what is learned.

A real node imports this for each message, so it needs only the standard library.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class NodeHosting:
    """A real node is one device. A simulation's node hosts a share of the devices."""

    needs_worker: bool  # Flower starts a process for each message, so another keeps the data warm
    shares_process: bool  # with other nodes
    unattended: bool  # it answers in time, and goes on after a fault instead of ending the run
    private: bool  # its errors quote no data, and run settings cannot move any of it


DEVICE = NodeHosting(needs_worker=True, shares_process=False, unattended=True, private=True)
SHARE = NodeHosting(needs_worker=False, shares_process=True, unattended=False, private=False)


def node_hosting(node_config: Mapping[str, Any] | Any) -> NodeHosting:
    """From Flower's node config, or from the `NodeConfig` that it was read into."""
    return SHARE if dict(node_config).get("data") is None else DEVICE

"""Read and extract in the background, so that a node can always answer in time."""

import threading
from concurrent.futures import wait
from contextlib import nullcontext

from client_app.data.local_data import LocalData, gather
from client_app.hosting import node_hosting
from fedweave_core.background import in_background
from fedweave_core.node_config import NodeConfig
from fedweave_core.protocol.split_choice import Instruction
from fedweave_core.settings import Settings

_ONE_AT_A_TIME = threading.Lock()


class Loading:
    """One pass over a node's data."""

    def __init__(self, settings: Settings, node: NodeConfig, instruction: Instruction) -> None:
        self.manifest_stamp, self.instruction = manifest_stamp(node), instruction
        self.future = in_background(lambda: self._gather(settings, node))

    def finished_within(self, seconds: float | None) -> bool:
        return bool(wait([self.future], seconds).done)

    def _gather(self, settings: Settings, node: NodeConfig) -> LocalData:
        with _ONE_AT_A_TIME if node_hosting(node).shares_process else nullcontext():
            return gather(settings, node, self.instruction)


def manifest_stamp(node: NodeConfig) -> int | None:
    """Changes when a real device's manifest does."""
    return node.data.stat().st_mtime_ns if node.data and node.data.exists() else None

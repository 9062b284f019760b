"""Read and extract in the background, so that a node can always answer in time."""

import threading
import time
from concurrent.futures import wait
from contextlib import nullcontext

from client_app.data.local_data import LocalData, gather
from client_app.hosting import node_hosting
from fedweave_core.background import in_background
from fedweave_core.node_config import NodeConfig
from fedweave_core.protocol.split_choice import Instruction
from fedweave_core.readers.sources.stamp import data_stamp
from fedweave_core.settings import Settings

_ONE_AT_A_TIME = threading.Lock()
_QUICK_SECONDS = 0.05
_SHARE_OF_TIME = 0.02


class Loading:
    """One pass over a node's data."""

    def __init__(
        self, settings: Settings, node: NodeConfig, instruction: Instruction, stamp: str
    ) -> None:
        self.stamp, self.instruction = stamp, instruction
        self.future = in_background(lambda: self._gather(settings, node))

    def finished_within(self, seconds: float | None) -> bool:
        return bool(wait([self.future], seconds).done)

    def _gather(self, settings: Settings, node: NodeConfig) -> LocalData:
        with _ONE_AT_A_TIME if node_hosting(node).shares_process else nullcontext():
            return gather(settings, node, self.instruction)


class DataWatch:
    """Tells when a real device's data changes. Going through a large folder is done less often."""

    def __init__(self, node: NodeConfig) -> None:
        self._data, self._stamp, self._next_look = node.data, "", 0.0

    def stamp(self) -> str:
        if self._data and (began := time.monotonic()) >= self._next_look:
            self._stamp = data_stamp(self._data)
            if (seconds := time.monotonic() - began) > _QUICK_SECONDS:
                self._next_look = began + seconds / _SHARE_OF_TIME
        return self._stamp

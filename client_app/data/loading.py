"""Read and extract in the background, so that a node can always answer in time."""

import threading
from concurrent.futures import Future, wait
from contextlib import nullcontext

from client_app.data.local_data import LocalData, gather
from client_app.hosting import node_hosting
from fedweave_core.node_config import NodeConfig
from fedweave_core.protocol.split_choice import Instruction
from fedweave_core.settings import Settings

_ONE_AT_A_TIME = threading.Lock()


class Loading:
    """One pass over a node's data."""

    def __init__(self, settings: Settings, node: NodeConfig, instruction: Instruction) -> None:
        self.manifest_stamp, self.instruction = manifest_stamp(node), instruction
        self.future: Future[LocalData] = Future()
        # A daemon thread, unlike an executor's, lets Ctrl-C end the process at once.
        threading.Thread(target=self._run, args=(settings, node), daemon=True).start()

    def finished_within(self, seconds: float | None) -> bool:
        return bool(wait([self.future], seconds).done)

    def _run(self, settings: Settings, node: NodeConfig) -> None:
        try:
            with _ONE_AT_A_TIME if node_hosting(node).shares_process else nullcontext():
                self.future.set_result(gather(settings, node, self.instruction))
        except BaseException as error:
            self.future.set_exception(error)


def manifest_stamp(node: NodeConfig) -> int | None:
    """Changes when a real device's manifest does."""
    return node.data.stat().st_mtime_ns if node.data and node.data.exists() else None

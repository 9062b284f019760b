"""A node's side of a run: it keeps its data warm between requests, and answers each."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import platformdirs

from client_app.data.loading import Preparation, manifest_stamp
from client_app.data.local_data import node_name
from client_app.handlers import Tasks
from fedweave_core.errors import FedweaveError, MissingExtraError, SettingsError
from fedweave_core.node_config import NodeConfig
from fedweave_core.paths import write_atomically
from fedweave_core.progress import log, show_log
from fedweave_core.protocol.packet import Packet
from fedweave_core.settings import Settings
from fedweave_core.stored.model_file import MODEL_FILE

PATIENCE_SECONDS = 10.0  # before answering that the features are not ready yet

_nodes: dict[str, "Node"] = {}


def serve(request: bytes, node_config: Mapping[str, Any]) -> bytes:
    """Answer one encoded request."""
    show_log()
    try:
        config = NodeConfig.parse(node_config, "The node's configuration")
        return _answer(Packet.from_bytes(request), config).to_bytes()
    except Exception as error:
        if "data" in node_config:
            log.exception("This device cannot answer: %s", error)
            return Packet({"error": _without_data(error)}).to_bytes()
        if isinstance(error, FedweaveError):
            return Packet({"fatal": str(error), "type": type(error).__name__}).to_bytes()
        raise


def is_busy() -> bool:
    """Whether features are being extracted in the background."""
    return any(node.preparing for node in list(_nodes.values()))


def release() -> None:
    """Free what the nodes in this process hold."""
    _nodes.clear()


def model_folder(config: NodeConfig) -> Path:
    """Where a real device keeps the final model."""
    return (
        config.state_dir or platformdirs.user_data_path("fedweave") / node_name(config)
    ) / "model"


def _answer(request: Packet, config: NodeConfig) -> Packet:
    name = node_name(config)
    if request.header["kind"] == "deliver":
        _store_model(model_folder(config), request.arrays["model"].tobytes())
        return Packet({"name": name})
    node = _nodes.get(name)
    if node is None or node.run != request.header["run"]:
        settings = Settings.parse(json.loads(request.header["settings"]))
        node = _nodes[name] = Node(request.header["run"], settings, config)
    return node.answer(request)


def _store_model(folder: Path, content: bytes) -> None:
    """The model before stays beside it, in case the new one does not fit this device."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / MODEL_FILE
    if path.exists() and (earlier := path.read_bytes()) != content:
        write_atomically(folder / f"previous-{MODEL_FILE}", earlier)
    write_atomically(path, content)


def _without_data(error: Exception) -> str:
    """What the server is told. Most messages can quote file names and cells, and stay here."""
    if isinstance(error, SettingsError | MissingExtraError):
        return str(error)
    return f"{type(error).__name__} on the device. Run `fedweave doctor` there, or read its log"


class Node:
    """One node in one run."""

    def __init__(self, run: str, settings: Settings, config: NodeConfig) -> None:
        self.run, self.settings, self.config = run, settings, config
        self._preparation: Preparation | None = None
        self._stamp: int | None = None
        self._tasks: Tasks | None = None

    @property
    def preparing(self) -> bool:
        return self._preparation is not None and not self._preparation.future.done()

    def answer(self, request: Packet) -> Packet:
        greeting = request.header["kind"] == "greet"
        self._keep_up(PATIENCE_SECONDS if greeting or self.config.data else None)
        if self._tasks is None:
            early = self._preparation.announced if self._preparation else None
            return Packet({"preparing": True, "declaration": early and early.model_dump_json()})
        reply = Packet({}) if greeting else self._tasks.perform(request)
        declaration = self._tasks.holdings.declaration
        if greeting or request.header.get("revision", declaration.revision) != declaration.revision:
            reply.header["declaration"] = declaration.model_dump_json()
        return reply

    def _keep_up(self, patience: float | None) -> None:
        """Prepare the data, and again when the manifest changes. The old data serves meanwhile."""
        if not self._preparation and (
            not self._tasks or manifest_stamp(self.config) != self._stamp
        ):
            self._preparation = Preparation(self.settings, self.config)
        if not self._preparation or not self._preparation.finished_within(
            0 if self._tasks else patience
        ):
            return
        finished, self._preparation = self._preparation, None
        self._stamp = finished.manifest_stamp
        if self._tasks and (error := finished.future.exception()):
            log.warning("The changed data cannot be used, so the earlier data stays: %s", error)
        else:
            self._tasks = Tasks(finished.future.result(), self.settings, self.config)

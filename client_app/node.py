"""A node's side of a run: it keeps its data warm between requests, and answers each."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from client_app.abilities import check_abilities
from client_app.data.feature_cache import trim_cache
from client_app.data.loading import DataWatch, Loading
from client_app.data.local_data import LocalData
from client_app.handlers.by_request import HANDLERS, UPKEEP
from client_app.hosting import node_hosting
from client_app.learning.veil import RowWeights
from client_app.privacy.guard import check_request, check_run
from client_app.state.run_notes import note_run
from client_app.workbench import Workbench
from fedweave_core.errors import FedweaveError, without_data
from fedweave_core.node_config import NodeConfig
from fedweave_core.progress import log, show_log
from fedweave_core.protocol.lineage import Lineage
from fedweave_core.protocol.messages.base import (
    Answer,
    Call,
    DataRequest,
    Failure,
    Request,
    SumRequest,
)
from fedweave_core.protocol.messages.greet import Greet, Greeted
from fedweave_core.protocol.messages.unmask import Revealed, Seeds, Unmask
from fedweave_core.protocol.record import MissingArrayError, Record
from fedweave_core.protocol.secure_sum.participant import Participant
from fedweave_core.protocol.split_choice import Instruction
from fedweave_core.settings import Settings

PATIENCE_SECONDS = 10.0  # before answering that the features are not ready yet

_nodes: dict[str, "Node"] = {}
_kept: dict[str, dict[str, np.ndarray]] = {}  # by node: arrays that the server does not send again


def serve(call: bytes, node_config: Mapping[str, Any]) -> bytes:
    """Answer one encoded call. Whatever goes wrong on a real device becomes its answer."""
    show_log()
    try:
        config = NodeConfig.parse(node_config, "The node's configuration")
        return _answer(call, config).to_bytes()
    except Exception as error:
        if node_hosting(node_config).unattended:
            log.exception("This device cannot answer: %s", error)
            failure = Failure(reason=without_data(error))
        elif isinstance(error, FedweaveError):
            failure = Failure(reason=str(error), fatal=type(error).__name__)
        else:
            raise
        return Answer(failure=failure).to_bytes()


def is_busy() -> bool:
    """Whether features are being extracted in the background."""
    return any(node.preparing for node in list(_nodes.values()))


def holds_data() -> bool:
    return bool(_nodes)


def release() -> None:
    """Free what the nodes in this process hold."""
    _nodes.clear()
    _kept.clear()


def _answer(encoded: bytes, config: NodeConfig) -> Answer:
    try:
        call = Call.from_bytes(encoded, _kept.setdefault(config.node_name, {}))
    except MissingArrayError:
        return Answer(lacks_arrays=True)
    request, node = call.open(), _nodes.get(config.node_name)
    if handler := UPKEEP.get(type(request)):
        check_request(request, config, None)
        return Answer(reply=handler(request, config))
    if node is None or (node.run, node.config) != (call.run, config):
        settings = Settings.parse(json.loads(call.settings))
        node = _nodes[config.node_name] = Node(call.run, settings, config, call.lineage)
    if call.split:
        node.instruction = call.split.for_device(config.node_name)
    return node.answer(request)


class Node:
    """One node in one run."""

    def __init__(
        self, run: str, settings: Settings, config: NodeConfig, lineage: Lineage | None
    ) -> None:
        check_abilities(settings, config)
        check_run(settings, config)
        self.run, self.settings, self.config, self.lineage = run, settings, config, lineage
        self.instruction = Instruction()  # on how to split its rows
        self._followed = self.instruction  # by `_data`
        self._loading: Loading | None = None
        self._watch, self._stamp = DataWatch(config), ""
        self._data: LocalData | None = None
        self._bench: Workbench | None = None
        self._summer = Participant(config.node_name)
        self._declared = ""  # the revision that the server was last told of

    @property
    def preparing(self) -> bool:
        return self._loading is not None and not self._loading.future.done()

    def answer(self, request: Request[Any]) -> Answer:
        check_request(request, self.config, self.settings)
        greeting = isinstance(request, Greet)
        hurried = greeting or node_hosting(self.config).unattended
        self._keep_up(PATIENCE_SECONDS if hurried else None)
        if self._data is None:
            return Answer()
        reply, failure = None, None
        key = self._summer.public_key
        if (
            isinstance(request, SumRequest)
            and request.terms.keys.get(self._summer.name, key) != key
        ):
            failure = Failure(reason="its worker restarted, and has a new key")
        else:
            reply = self._reply(request, self._data)
        revision = self._data.declaration.revision
        news, self._declared = greeting or failure or self._declared != revision, revision
        declaration = (
            self._data.declaration.model_copy(update={"public_key": key}) if news else None
        )
        return Answer(reply=reply, failure=failure, revision=revision, declaration=declaration)

    def _reply(self, request: Request[Any], data: LocalData) -> Record:
        if isinstance(request, Unmask):
            seeds = self._summer.unmask(request.session, request.openings)
            return Revealed(seeds={slot: Seeds.of(own) for slot, own in seeds.items()})
        if not isinstance(request, DataRequest):
            return Greeted()
        if not self._bench or not self._bench.serves(data, request):
            weights = self._enter_run(data, request)
            self._bench = Workbench(
                data, request, self.settings, self.config, self._summer, weights
            )
        return HANDLERS[type(request)](request, self._bench)

    def _enter_run(self, data: LocalData, request: DataRequest[Any]) -> RowWeights:
        """A supervised run is one of many, and later ones must know what went into it."""
        if not self.lineage:
            return RowWeights()
        notes = note_run(self.config, self.lineage.run, data, request.spec.sensors)
        trim_cache(data.cached)
        return RowWeights(notes.secret.tobytes() if self.lineage.repeats else None)

    def _keep_up(self, patience: float | None) -> None:
        """Load the data, and again when it changes. The old data serves meanwhile."""
        self._forget_other_split()
        if not self._loading and (not self._data or self._watch.stamp() != self._stamp):
            self._loading = Loading(
                self.settings, self.config, self.instruction, self._watch.stamp()
            )
        if not self._loading or not self._loading.finished_within(0 if self._data else patience):
            return
        finished, self._loading = self._loading, None
        self._stamp = finished.stamp
        if self._data and (error := finished.future.exception()):
            log.warning("The changed data cannot be used, so the earlier data stays: %s", error)
        else:
            self._data, self._followed = finished.future.result(), finished.instruction
            if self._forget_other_split():
                self._keep_up(patience)

    def _forget_other_split(self) -> bool:
        """Rows that the fleet has since held out must never be served as training."""
        offer = self._data.declaration.offer if self._data else None
        if not offer or self._followed.effective(offer) == self.instruction.effective(offer):
            return False
        self._data = self._bench = None
        return True

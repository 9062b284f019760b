"""Which nodes take part in a run, and why the others do not."""

import time
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from fedweave_core.errors import FedweaveError, RunError
from fedweave_core.progress import log
from fedweave_core.protocol.model_spec import Declaration, ModelSpec
from fedweave_core.settings import Settings
from server_app.nodes.admission import left_out, objection

RETRY_SECONDS = 20.0  # before a node that failed or was refused is greeted again


class Roster:
    """What the nodes have said of themselves."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.spec: ModelSpec | None = None
        self.declarations: dict[int, Declaration] = {}
        self.reading: set[int] = set()  # nodes that answer, but cannot declare anything yet
        self.complaints: dict[int, str] = {}
        self.retry_at: dict[int, float] = {}

    @property
    def simulated(self) -> bool:
        return any(node.shares for node in self.declarations.values())

    def name_of(self, node: int) -> str:
        return self.declarations[node].name if node in self.declarations else f"node {node}"

    def hold_to(self, spec: ModelSpec) -> None:
        """From now on, admit only nodes that fit the spec."""
        self.spec = spec
        for node, declaration in list(self.declarations.items()):
            self._admit(node, declaration)

    def keep_only(self, online: set[int]) -> None:
        self.reading &= online
        for node in self.declarations.keys() - online:
            log.warning("%s went offline.", self.declarations.pop(node).name)

    def take_news(self, node: int, header: Mapping[str, Any]) -> bool:
        """Note what a reply says of its node. False if it says nothing."""
        if "fatal" in header and all(known.shares for known in self.declarations.values()):
            kinds = {kind.__name__: kind for kind in FedweaveError.__subclasses__()}
            raise kinds.get(str(header.get("type")), RunError)(str(header["fatal"]))
        if header.get("declaration"):
            try:
                self._admit(node, Declaration.model_validate_json(header["declaration"]))
            except ValidationError as error:
                detail = error.errors()[0]
                self.turn_away(node, f"it declares a bad {detail['loc']}: {detail['msg']}")
        elif not header.get("preparing"):
            return False
        elif node in self.declarations:
            self.declarations[node] = self.declarations[node].model_copy(update={"revision": ""})
        else:
            self.reading.add(node)
        return True

    def turn_away(self, node: int, reason: str, name: str = "") -> None:
        name = name or self.name_of(node)
        if self.complaints.get(node) != f"{name}: {reason}":
            log.warning("%s cannot take part: %s", name, reason)
        self.complaints[node] = f"{name}: {reason}"
        self.retry_at[node] = time.monotonic() + RETRY_SECONDS
        self.declarations.pop(node, None)
        self.reading.discard(node)

    def _admit(self, node: int, declaration: Declaration) -> None:
        others = [known for other, known in self.declarations.items() if other != node]
        if reason := objection(declaration, others, self.spec, self.settings):
            if declaration.shares and all(known.shares for known in others):
                raise RunError(f"The simulation cannot run, because {reason}.")
            self.turn_away(node, reason, declaration.name)
            return
        previous, self.declarations[node] = self.declarations.get(node), declaration
        self.complaints.pop(node, None)
        self.reading.discard(node)
        if declaration.shares or (previous and previous.revision == declaration.revision):
            return
        state = "is ready" if declaration.revision else "is extracting features"
        log.info("%s %s (%s).", declaration.name, state, ", ".join(declaration.sensors))
        if self.spec and (unknown := left_out(declaration, self.spec)):
            log.warning(
                "%s has %s, which the run began without. Start a new run to include them.",
                declaration.name,
                ", ".join(unknown),
            )

"""Which nodes take part in a run, and why the others do not."""

import time

from fedweave_core.errors import FedweaveError, RunError
from fedweave_core.progress import log
from fedweave_core.protocol.declaration import Declaration
from fedweave_core.protocol.messages.base import Answer
from fedweave_core.protocol.model_spec import ModelSpec
from fedweave_core.settings import Settings
from server_app.nodes.admission import left_out, objection
from server_app.nodes.hosting import Hosting, hosting_of

RETRY_SECONDS = 20.0  # before a node that failed or was refused is greeted again


class Roster:
    """What the nodes have said of themselves."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.declarations: dict[int, Declaration] = {}
        self.preparing: set[int] = set()  # nodes that answer, but are still extracting features
        self.complaints: dict[int, str] = {}
        self.retry_at: dict[int, float] = {}
        self._spec: ModelSpec | None = None

    @property
    def hosting(self) -> Hosting:
        return hosting_of(self.declarations.values())

    def name_of(self, node: int) -> str:
        return self.declarations[node].name if node in self.declarations else f"node {node}"

    def hold_to(self, spec: ModelSpec) -> None:
        """From now on, admit only nodes that fit the model."""
        self._spec = spec
        for node, declaration in list(self.declarations.items()):
            self._admit(node, declaration)

    def keep_only(self, online: set[int]) -> None:
        self.preparing &= online
        for node in self.declarations.keys() - online:
            log.warning("%s went offline.", self.declarations.pop(node).name)

    def take_news(self, node: int, answer: Answer) -> None:
        """Note what an answer says of its node."""
        known, failure = self.declarations.get(node), answer.failure
        if failure and failure.fatal and (self.hosting.dependable or not self.declarations):
            kinds = {kind.__name__: kind for kind in FedweaveError.__subclasses__()}
            raise kinds.get(failure.fatal, RunError)(failure.reason)
        if answer.declaration:
            self._admit(node, answer.declaration)
        elif not failure and not answer.lacks_arrays:
            if answer.reply is None:
                self.preparing.add(node)
            if known and (answer.reply is None or answer.revision not in ("", known.revision)):
                self.greet_anew(node)

    def greet_anew(self, node: int) -> None:
        """The node is not ready until it has declared itself again."""
        self.declarations[node] = self.declarations[node].model_copy(update={"revision": ""})

    def turn_away(self, node: int, reason: str, name: str = "") -> None:
        name = name or self.name_of(node)
        if self.complaints.get(node) != f"{name}: {reason}":
            log.warning("%s cannot take part: %s", name, reason)
        self.complaints[node] = f"{name}: {reason}"
        self.retry_at[node] = time.monotonic() + RETRY_SECONDS
        self.declarations.pop(node, None)
        self.preparing.discard(node)

    def _admit(self, node: int, declaration: Declaration) -> None:
        others = [known for other, known in self.declarations.items() if other != node]
        if reason := objection(declaration, others, self._spec):
            if all(hosting_of([own]).dependable for own in [declaration, *others]):
                raise RunError(f"The simulation cannot run, because {reason}.")
            self.turn_away(node, reason, declaration.name)
            return
        previous, self.declarations[node] = self.declarations.get(node), declaration
        self.complaints.pop(node, None)
        self.preparing.discard(node)
        if self.hosting.dependable or (previous and previous.revision == declaration.revision):
            return
        log.info("%s is ready (%s).", declaration.name, ", ".join(declaration.sensors))
        if self._spec and (unknown := left_out(declaration, self._spec)):
            log.warning(
                "%s has %s, which the run began without. Start a new run to include them.",
                declaration.name,
                ", ".join(unknown),
            )

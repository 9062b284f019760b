"""What all requests and replies share, and the frames that they travel in."""

from typing import Any, ClassVar, Generic, TypeVar

from fedweave_core.protocol.declaration import Declaration
from fedweave_core.protocol.model_spec import ModelSpec
from fedweave_core.protocol.policy import Policy
from fedweave_core.protocol.record import Record

R = TypeVar("R", bound=Record)


class Request(Record, Generic[R]):
    """Carries all that a freshly started node needs to answer it with an `R`."""

    kinds: ClassVar[dict[str, type["Request[Any]"]]] = {}

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        Request.kinds[cls.__name__] = cls

    def read(self, reply: Any) -> R:
        """The checked reply. Raises ValueError, with the reason, for one that must be dropped."""
        raise NotImplementedError


class DataRequest(Request[R], Generic[R]):
    """A request that a node answers from its samples."""

    spec: ModelSpec
    policy: Policy


class Call(Record):
    """A request on its way to a node."""

    run: str
    settings: str  # as JSON, which a node reads once in a run
    kind: str
    request: Any

    def open(self) -> Request[Any]:
        return Request.kinds[self.kind].model_validate(self.request)


class Failure(Record):
    """Why a node could not answer."""

    reason: str
    fatal: str = ""  # the name of the error that should end the run


class Answer(Record):
    """A reply on its way back, with any news of its node."""

    reply: Any = None  # None while the node prepares its features, and after a failure
    failure: Failure | None = None
    revision: str = ""  # of the node's data; empty while it prepares
    declaration: Declaration | None = None  # when asked, and when it has changed

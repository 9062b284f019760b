"""What all requests and replies share, and the frames that they travel in."""

from collections.abc import Iterable
from typing import Any, ClassVar, Generic, TypeVar, cast

import numpy as np
from pydantic import Field

from fedweave_core.protocol.declaration import Declaration
from fedweave_core.protocol.lineage import Lineage
from fedweave_core.protocol.model_spec import ModelSpec
from fedweave_core.protocol.record import Record, checked_array
from fedweave_core.protocol.secure_sum.terms import Addend, Terms
from fedweave_core.protocol.split_choice import SplitChoice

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

    def lasting(self) -> Iterable[np.ndarray]:
        """The arrays that a node should keep, so that they are not sent again."""
        return ()


class DataRequest(Request[R], Generic[R]):
    """A request that a node answers from its samples."""

    spec: ModelSpec
    panel: float  # the share of its validation samples that a device uses


class Contribution(Record):
    """A node's addends, by slot."""

    addends: dict[str, Addend]
    # Devices that could not train, and why. They are in none of the sums of training.
    dropped: dict[str, str] = Field(default_factory=dict)


C = TypeVar("C", bound=Contribution)


class SumRequest(DataRequest[C], Generic[C]):
    """A request for vectors, of which the server gets only the totals."""

    terms: Terms = Terms()
    reply_type: ClassVar[type[Contribution]] = Contribution

    def read(self, reply: Any) -> C:
        contribution = cast(C, self.reply_type.model_validate(reply))
        for name, addend in contribution.addends.items():
            if not (circle := self.terms.circles.get(name)):
                raise ValueError("it adds to a sum that was not asked for")
            checked_array(addend.entries, "numbers", (circle.slot.size,), dtype=circle.slot.dtype)
            if circle.masked or addend.sealed is not None:
                shape = (circle.degree if circle.masked else -1, circle.sealed_bytes)
                checked_array(addend.sealed, "key shares", shape, dtype="uint8")
        return contribution

    def check_total(self, name: str, total: np.ndarray) -> None:
        """Raises ValueError for a total that honest devices cannot have made."""
        if (total < 0).any():
            raise ValueError("it is below zero")


class Call(Record):
    """A request on its way to a node."""

    run: str
    settings: str  # as JSON, which a node reads once in a run
    split: SplitChoice | None = None  # until the fleet has chosen, and in a simulation
    lineage: Lineage | None = None  # of a supervised run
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
    lacks_arrays: bool = False  # that it was expected to have kept
    revision: str = ""  # of the node's data
    declaration: Declaration | None = None  # when asked, and when it has changed

"""The base of Grids that work out a reply when it is asked for, and never make anyone wait."""

import itertools
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

from flwr.app import Message, RecordDict
from flwr.serverapp import Grid


class SynchronousGrid(Grid):
    """Flower's Grid interface on top of one call, `deliver`."""

    def __init__(self) -> None:
        self._numbers = itertools.count()
        self._pushed: dict[str, Message] = {}

    @abstractmethod
    def deliver(self, messages: Sequence[Message]) -> list[Message]:
        """The replies to `messages`. One that gets none is left out."""

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        return self.deliver(list(messages))

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        messages = list(messages)
        for message in messages:  # Flower's own Grids set the id in this way too
            message.metadata.__dict__["_message_id"] = str(next(self._numbers))
            self._pushed[message.metadata.message_id] = message
        return [message.metadata.message_id for message in messages]

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        return self.deliver([self._pushed.pop(key) for key in message_ids if key in self._pushed])

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def set_run(self, run: Any) -> NoReturn:
        raise NotImplementedError("This Grid belongs to no SuperLink run.")

    @property
    def run(self) -> NoReturn:
        raise NotImplementedError("This Grid belongs to no SuperLink run.")

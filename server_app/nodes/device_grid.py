"""A Grid that shows each device of a round to a strategy as a node of its own."""

from collections.abc import Callable, Iterable, Sequence

from flwr.app import Message

from server_app.nodes.sync_grid import SynchronousGrid


class DeviceGrid(SynchronousGrid):
    """A strategy picks from `devices`. What it asks of them by itself goes to `answer`."""

    def __init__(
        self, devices: Sequence[int], answer: Callable[[Sequence[Message]], list[Message]]
    ) -> None:
        super().__init__()
        self._devices, self._answer = devices, answer

    def get_node_ids(self) -> Iterable[int]:
        return self._devices

    def deliver(self, messages: Sequence[Message]) -> list[Message]:
        return self._answer(messages)

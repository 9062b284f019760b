"""A Grid that calls the ClientApp in this process: no SuperLink, no Ray."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.supercore.task_identity import TaskIdentity

from server_app.nodes.sync_grid import SynchronousGrid

SERVER_NODE = 1


class InProcessGrid(SynchronousGrid):
    """One node for each configuration."""

    def __init__(self, app: ClientApp, node_configs: Sequence[Mapping[str, Any]]) -> None:
        super().__init__()
        # Flower builds no Message outside a run until it has been told whose run this is.
        TaskIdentity.run_id, TaskIdentity.task_id, TaskIdentity.node_id = 1, 1, SERVER_NODE
        self.app = app
        self.contexts = {
            node: Context(1, node, dict(config), RecordDict(), {})
            for node, config in enumerate(node_configs, SERVER_NODE + 1)
        }

    def get_node_ids(self) -> Iterable[int]:
        return list(self.contexts)

    def deliver(self, messages: Sequence[Message]) -> list[Message]:
        return [
            self.app(message, self.contexts[message.metadata.dst_node_id]) for message in messages
        ]

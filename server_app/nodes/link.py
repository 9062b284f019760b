"""A SuperLink's replies, as far as they have come. No call here waits for a node.

`HttpGrid.pull_messages` blocks until every reply that a node has announced is whole, so this
takes its steps one by one.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from flwr.app import Message
from flwr.common.constant import HEARTBEAT_PATIENCE
from flwr.common.serde import message_from_proto
from flwr.proto.message_pb2 import ConfirmMessageReceivedRequest, ObjectTree, PullObjectRequest
from flwr.proto.runtime_pb2 import PullAppMessagesRequest
from flwr.superlink.grid.http_grid import HttpGrid


@dataclass(frozen=True)
class Announcement:
    """A reply without its content."""

    message: Message
    objects: list[str]  # in the order in which a node sends them; the last names the whole


class Link:
    """The Runtime API behind a Grid."""

    def __init__(self, grid: HttpGrid) -> None:
        self._grid, self._api, self._run = grid, grid._runtime_client, grid.run.run_id

    def heartbeats(self) -> dict[int, float]:
        """The nodes that are online, with the `time.time()` of their last heartbeats."""
        return {
            node.node_id: node.online_until - HEARTBEAT_PATIENCE * node.heartbeat_interval
            for node in self._grid.get_nodes()
        }

    def announcements(self, calls: Sequence[str]) -> list[Announcement]:
        """Each comes once."""
        pulled = self._api.PullMessages(PullAppMessagesRequest(message_ids=calls))
        pairs = zip(pulled.messages_list, pulled.message_object_trees, strict=True)
        return [Announcement(message_from_proto(m), list(_in_order(tree))) for m, tree in pairs]

    def content(self, object_id: str) -> bytes:
        """Empty if the object has not come yet, or has been taken."""
        request = PullObjectRequest(node=self._grid.node, run_id=self._run, object_id=object_id)
        return self._api.PullObject(request).object_content

    def discard(self, reply: Announcement) -> None:
        """Free its space. A node that is still sending it is told to stop."""
        self._api.ConfirmMessageReceived(
            ConfirmMessageReceivedRequest(
                node=self._grid.node, run_id=self._run, message_object_id=reply.objects[-1]
            )
        )


def _in_order(tree: ObjectTree) -> Iterator[str]:
    for child in sorted(tree.children, key=lambda child: child.object_id):
        yield from _in_order(child)
    yield tree.object_id

"""Which devices the server should call on. It hears from a device only within a Flower run."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from server_app.upkeep.reports import Report

USUAL_SECONDS = 3600.0
FIRST_RETRY_SECONDS = 30.0  # for a device that is not in order; it doubles up to the usual


class Node(NamedTuple):
    """A registered device, as the link sees it."""

    id: int
    name: str
    online: bool
    started: str = ""  # changes when its SuperNode restarts


@dataclass(frozen=True)
class _Visited:
    occasion: tuple[int, str]
    time: float
    tries: int  # in a row, after which the device was not in order


class Visits:
    """Remembers only while the supervisor runs, so after a restart every device is asked anew."""

    def __init__(self, refresh_hours: float) -> None:
        self._usual = min(USUAL_SECONDS, 3600 * refresh_hours or USUAL_SECONDS)
        self._visited: dict[int, _Visited] = {}

    def unvisited(self, nodes: Iterable[Node], revision: int) -> list[Node]:
        """Those online that have restarted, or have not heard of this revision of the history."""
        return [node for node in nodes if node.online and not self._last(node, revision)]

    def due(self, nodes: list[Node], revision: int, in_order: Mapping[str, bool]) -> list[Node]:
        """With one that is due come all that soon would be."""

        def lateness(node: Node) -> float:
            if not (last := self._last(node, revision)):
                return 1
            retry = self._usual if in_order[node.name] else FIRST_RETRY_SECONDS * 2**last.tries
            return (time.monotonic() - last.time) / min(retry, self._usual)

        late = {node: lateness(node) for node in nodes if node.online}
        anyone = any(share >= 1 for share in late.values())
        return [node for node, share in late.items() if anyone and share >= 0.5]

    def note(self, nodes: Iterable[Node], revision: int, in_order: Mapping[str, bool]) -> None:
        """At the end of a visit."""
        for node in nodes:
            last = self._last(node, revision)
            tries = min(last.tries + 1, 16) if last and not in_order[node.name] else 0
            self._visited[node.id] = _Visited((revision, node.started), time.monotonic(), tries)

    def _last(self, node: Node, revision: int) -> _Visited | None:
        last = self._visited.get(node.id)
        return last if last and last.occasion == (revision, node.started) else None


def is_in_order(report: Report | None, sha256: str, *, personal: bool) -> bool:
    if not report or report.problem or report.sha256 != sha256:
        return False
    return report.personalised or not personal

"""Give the model to the devices: the start as soon as it is chosen, and the best at the end."""

import hashlib
from collections.abc import Collection

import numpy as np

from fedweave_core.progress import log
from fedweave_core.protocol.messages.deliver import Deliver
from fedweave_core.stored.run_layout import DELIVERED, FIRST_MODEL, MODEL_FILE
from server_app.nodes.fleet import Fleet
from server_app.nodes.requests import Requests
from server_app.run_folder import RunFolder


def deliver_first_model(fleet: Fleet, folder: RunFolder, content: bytes) -> None:
    """To the nodes that are ready, so that they can work while the rounds go on."""
    names: Collection[str] = ()
    if fleet.hosting.keeps_model:
        names = _send(fleet.requests, fleet.requests.ready, content, "", quorum=None)
        log.info("The first model is on: %s.", ", ".join(names) or "no device yet")
    folder.write_json(FIRST_MODEL, {"sha256": _digest(content), "devices": list(names)})


def expect_final_model(fleet: Fleet, folder: RunFolder, content: bytes) -> None:
    """Count the traffic of the deliveries, and forget who had an earlier final model."""
    first = folder.read_json(FIRST_MODEL) or {}
    fleet.traffic.imagine(fleet.devices if first else (), down=len(content))
    if first.get("sha256") != _digest(content):
        fleet.traffic.add(fleet.devices, down=len(content))
    if folder.read_json(DELIVERED):
        folder.write_json(DELIVERED, [])


def deliver_final_model(requests: Requests, folder: RunFolder) -> None:
    """To every node that is online and may lack it. The folder records who has it."""
    content, first = (folder.path / MODEL_FILE).read_bytes(), folder.read_json(FIRST_MODEL) or {}
    if (holders := folder.read_json(DELIVERED)) is None:
        holders = first["devices"] if first.get("sha256") == _digest(content) else []
    nodes = [n for n in requests.idle_nodes() if requests.roster.name_of(n) not in holders]
    holders = sorted(
        {*holders, *_send(requests, nodes, content, first.get("sha256", ""), quorum=1)}
    )
    folder.write_json(DELIVERED, holders)
    log.info("The final model is on: %s.", ", ".join(holders) or "no device yet")


def _send(
    requests: Requests, nodes: Collection[int], content: bytes, replaces: str, quorum: float | None
) -> list[str]:
    request = Deliver(model=np.frombuffer(content, np.uint8), replaces=replaces)
    replies = requests.ask(dict.fromkeys(nodes, request), quorum=quorum)
    return sorted(reply.name for reply in replies.values())


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()

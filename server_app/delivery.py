"""Give the model to the devices: the start as soon as it is chosen, and the best at the end."""

import hashlib
from collections.abc import Collection, Mapping

import numpy as np

from fedweave_core.progress import log
from fedweave_core.protocol.messages.deliver import Deliver, Delivered
from fedweave_core.stored.model_file import StoredModel
from fedweave_core.stored.run_layout import DELIVERED, FIRST_MODEL, MODEL_FILE, SUMMARY
from server_app.nodes.fleet import Fleet
from server_app.nodes.requests import Requests
from server_app.own_data import personalise
from server_app.run_folder import RunFolder


def deliver_first_model(fleet: Fleet, folder: RunFolder, content: bytes) -> None:
    """To the nodes that are ready, so that they can work while the rounds go on."""
    names: Collection[str] = ()
    if fleet.hosting.keeps_model:
        names = _names(_send(fleet.requests, fleet.requests.ready, content, "", quorum=None))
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
    personal = requests.settings.personal
    if (holders := folder.read_json(DELIVERED)) is None:
        holders = first["devices"] if first.get("sha256") == _digest(content) else []
        if personal:  # a device that missed the end has yet to make its personal model
            compared = (folder.read_json(SUMMARY).get("own_data") or {}).get("devices", [])
            holders = set(holders) & {device["name"] for device in compared}
    nodes = [n for n in requests.idle_nodes() if requests.roster.name_of(n) not in holders]
    replies = _send(requests, nodes, content, first.get("sha256", ""), quorum=1)
    if personal and (late := {n: r.name for n, r in replies.items() if not r.personalised}):
        _personalise_late(requests, late, StoredModel.read(folder.path))
        # One that is still extracting its features is served again.
        replies = {n: reply for n, reply in replies.items() if n not in requests.roster.preparing}
    holders = sorted({*holders, *_names(replies)})
    folder.write_json(DELIVERED, holders)
    log.info("The final model is on: %s.", ", ".join(holders) or "no device yet")


def _personalise_late(requests: Requests, names: Mapping[int, str], model: StoredModel) -> None:
    def all_heard() -> bool:
        heard = requests.ready.keys() | requests.roster.complaints.keys()
        return names.keys() & requests.online <= heard

    requests.wait_until(all_heard, requests.settings.join_timeout)
    personalise(requests, model, names.values(), keep=True)


def _send(
    requests: Requests, nodes: Collection[int], content: bytes, replaces: str, quorum: float | None
) -> dict[int, Delivered]:
    model, personal = np.frombuffer(content, np.uint8), requests.settings.personal
    request = Deliver(model=model, replaces=replaces, personal=personal)
    return requests.ask(dict.fromkeys(nodes, request), quorum=quorum)


def _names(replies: Mapping[int, Delivered]) -> list[str]:
    return sorted(reply.name for reply in replies.values())


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()

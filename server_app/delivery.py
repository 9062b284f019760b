"""Give a model to the devices. Only a device's own word counts as to which one it holds."""

import hashlib
from collections.abc import Collection, Iterator, Mapping

import numpy as np

from fedweave_core.progress import log
from fedweave_core.protocol.messages.deliver import Deliver
from fedweave_core.protocol.messages.inquire import Holding, Inquire
from fedweave_core.stored.model_file import StoredModel, file_hash
from fedweave_core.stored.run_layout import DELIVERED, FIRST_MODEL, MODEL_FILE
from server_app.nodes.fleet import Fleet
from server_app.nodes.requests import Requests
from server_app.own_data import personalise
from server_app.run_folder import RunFolder


def deliver_first_model(fleet: Fleet, folder: RunFolder, content: bytes) -> None:
    """To the nodes that are ready, so that they can work while the rounds go on."""
    names: Collection[str] = ()
    if fleet.hosting.keeps_model:
        inquiry = Inquire(personal=fleet.settings.personal)
        request = Deliver(model=np.frombuffer(content, np.uint8), then=inquiry)
        holdings = fleet.requests.ask(dict.fromkeys(fleet.requests.ready, request))
        names = _holders(holdings, _digest(content))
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
    """For a run that no supervisor follows."""
    *_, holdings = bring_up_to_date(requests, folder, Inquire(personal=requests.settings.personal))
    holders = _holders(holdings, file_hash(folder.path / MODEL_FILE))
    folder.write_json(DELIVERED, sorted({*holders, *(folder.read_json(DELIVERED) or [])}))
    log.info("The final model is on: %s.", ", ".join(holders) or "no device yet")


def bring_up_to_date(
    requests: Requests, folder: RunFolder, inquiry: Inquire
) -> Iterator[dict[int, Holding]]:
    """Give the folder's model to each node that lacks it, and have each make its personal one.

    Yields what the nodes hold, once they have switched and again when all is done.
    """
    content, first = (folder.path / MODEL_FILE).read_bytes(), folder.read_json(FIRST_MODEL) or {}
    wanted = _digest(content)
    holdings = requests.ask(dict.fromkeys(requests.idle_nodes(), inquiry), quorum=1)
    if behind := [node for node, own in holdings.items() if own.sha256 != wanted]:
        model = np.frombuffer(content, np.uint8)
        request = Deliver(model=model, replaces=first.get("sha256", ""), then=inquiry)
        holdings |= requests.ask(dict.fromkeys(behind, request), quorum=1)
    yield holdings

    plain = {n: h.name for n, h in holdings.items() if h.sha256 == wanted and not h.personalised}
    if inquiry.personal and plain:
        made = _personalise_late(requests, plain, StoredModel.read(folder.path))
        personalised = {"personalised": True}
        yield holdings | {n: holdings[n].model_copy(update=personalised) for n in made}


def _personalise_late(
    requests: Requests, names: Mapping[int, str], model: StoredModel
) -> list[int]:
    """The nodes that have made their personal models. No other is set to reading its data."""

    def all_heard() -> bool:
        heard = requests.ready.keys() | requests.roster.complaints.keys()
        return names.keys() & requests.online <= heard

    requests.to_greet = names.keys()
    requests.wait_until(all_heard, requests.settings.join_timeout)
    scores = personalise(requests, model, names.values(), keep=True)
    return [node for node, name in names.items() if name in scores]


def _holders(holdings: Mapping[int, Holding], sha256: str) -> list[str]:
    for own in holdings.values():
        if own.problem:
            log.warning("%s keeps its model, as the new one fails there: %s", own.name, own.problem)
    return sorted(own.name for own in holdings.values() if own.sha256 == sha256)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()

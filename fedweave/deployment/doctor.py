"""`fedweave doctor`: what is wrong on a device or a server, and what to do about it."""

import http.client
import json
import os
import platform
import shutil
import ssl
import sys
import time
import tomllib
from collections.abc import Iterator
from contextlib import chdir, closing
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from pathlib import Path

import psutil

from client_app.state.folder import state_folder
from fedweave.deployment.bundle import BUNDLE_RECORD
from fedweave.deployment.devices import fleet_link
from fedweave.deployment.keys import days_left
from fedweave.deployment.record import RECORD, FleetError, read_fleet
from fedweave.deployment.sandbox import hides, service_in
from fedweave.deployment.server import find_nginx
from fedweave.flower.process_guard import is_listening
from fedweave_core.errors import FedweaveError
from fedweave_core.experiment import load_settings
from fedweave_core.node_config import NodeConfig
from fedweave_core.settings import Settings

GIGABYTE = 10**9
RENEWAL_DAYS = 30
MOST_AHEAD, MOST_BEHIND = 5, 305  # seconds; beyond these, Flower refuses a node's signature
_SET_CLOCK = "Turn on time sync, here and on the server: sudo timedatectl set-ntp true"
_RENEW = "On the server, run `fedweave deploy renew`."


@dataclass(frozen=True)
class Finding:
    """One check. It failed if there is a remedy."""

    topic: str
    fact: str
    remedy: str | None = None

    def __str__(self) -> str:
        line = f"{'FAIL' if self.remedy else 'ok':5}{self.topic:14}{self.fact}"
        return f"{line}\n{'':19}{self.remedy}" if self.remedy else line


def examine(place: Path) -> Iterator[Finding]:
    """Check the machine, and the device folder, fleet folder or experiment at `place`."""
    if not place.exists():
        raise FleetError(f"{place} does not exist. Name a device's or a fleet's folder, or a file.")
    if not os.access(place, os.R_OK):
        raise FleetError(f"You may not read {place}. Run this with sudo, or as its owner.")
    yield from _machine(place)
    if place.is_file():
        yield _memory(light=False)
        yield from _compute(load_settings(place), NodeConfig())
        yield from _data(load_settings(place), NodeConfig())
    elif (place / BUNDLE_RECORD).exists():
        with chdir(place):
            yield from _device()
    elif fleets := [f for f in (place, place / "fleet") if (f / RECORD).exists()]:
        yield from _server(fleets[0])
    else:
        yield Finding("Deployment", f"{place.resolve()} holds none, so none was checked")


def _unless(healthy: object, topic: str, fact: str, remedy: str) -> Finding:
    return Finding(topic, fact, None if healthy else remedy)


def _machine(place: Path) -> Iterator[Finding]:
    yield _unless(
        sys.maxsize > 2**32,
        "Python",
        f"{platform.python_version()} on {platform.machine()}",
        "torch needs a 64-bit system and a 64-bit Python, 3.11 or newer.",
    )
    free = shutil.disk_usage(place).free
    yield _unless(
        free > GIGABYTE / 2,
        "Disk",
        f"{free / GIGABYTE:.1f} GB free",
        "Free some space: features and checkpoints need it.",
    )


def _memory(*, light: bool) -> Finding:
    """A board of 1 GB shows about 0.9. A running node already holds most of what it needs."""
    memory = psutil.virtual_memory()
    if light:
        least_total, least_free = 0.8, 0.1
        remedy = "A light node needs about 0.55 GB. Stop other programs, or use a board with 1 GB."
    else:
        least_total, least_free = 1.5, 0.25
        remedy = (
            "A node needs about 1 GB to itself. Stop other programs, use a board with 2 GB, "
            "or make the bundle with --light."
        )
    return _unless(
        memory.total > least_total * GIGABYTE and memory.available > least_free * GIGABYTE,
        "Memory",
        f"{memory.available / GIGABYTE:.1f} GB free of {memory.total / GIGABYTE:.1f}",
        remedy,
    )


def _compute(settings: Settings, node: NodeConfig) -> Iterator[Finding]:
    from client_app.abilities import check_abilities
    from models.compute import describe_compute

    try:
        check_abilities(settings, node)
    except FedweaveError as error:
        yield Finding("Compute", "cannot run the experiment", str(error))
    else:
        yield Finding("Compute", "CPU, as a light node" if node.light else describe_compute())


def _service(folder: Path, *paths: Path | None) -> Iterator[Finding]:
    """If the folder is installed: whether its service runs, and can see the paths."""
    if not (service := service_in(folder)):
        return
    yield _unless(
        service["ActiveState"] in ("active", "activating"),
        "Service",
        f"{service['Id']} is {service['ActiveState']} ({service['SubState']})",
        f"Run: sudo systemctl start {service['Id']}",
    )
    for path in paths:
        if path and hides(service, path):
            remedy = "The service has a /tmp and a /var/tmp of its own. Move this, say to /srv."
            yield Finding("Sandbox", f"{path} is hidden from the service", remedy)


def _device() -> Iterator[Finding]:
    bundle = json.loads(Path(BUNDLE_RECORD).read_bytes())
    try:
        node = NodeConfig.parse(tomllib.loads(Path("node.toml").read_text()))
    except (FedweaveError, ValueError) as error:
        yield Finding("Configuration", str(error), "Correct node.toml.")
        return
    settings = Settings.parse(bundle["settings"] | {"data": node.data})
    yield _memory(light=node.light)
    yield from _compute(settings, node)
    yield from _service(Path(), node.data, node.models_dir, node.state_dir)
    yield _state(state_folder(node).absolute())
    yield from _secrets(Path("node.key"), Path("completion.token"))
    yield from _proxy(bundle["server"], Path("ca.crt"))
    if node.allow_embedding_upload and node.completion_service:
        host, _, port = node.completion_service.rpartition(":")
        yield _unless(
            port.isdigit() and is_listening(int(port), host.strip("[]")),
            "Completion",
            node.completion_service,
            "Nothing answers there. Start fedweave-completion on the server, and open its port.",
        )
    yield from _data(settings, node)


def _state(folder: Path) -> Finding:
    nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))  # noqa: PTH110
    return _unless(
        os.access(nearest, os.W_OK),
        "State",
        str(folder),
        "The node cannot write there. Make that folder, and give it to the node's user.",
    )


def _server(folder: Path) -> Iterator[Finding]:
    fleet = read_fleet(folder)
    yield _memory(light=False)
    yield from _service(folder, fleet.experiment)
    nginx = find_nginx()
    yield _unless(nginx, "nginx", nginx or "not installed", "Run: sudo apt install nginx")
    yield from _secrets(folder / "ca.key", folder / "server.key")
    try:
        load_settings(fleet.experiment)
        yield Finding("Experiment", str(fleet.experiment))
    except FedweaveError as error:
        yield Finding("Experiment", str(fleet.experiment), str(error))
    try:
        with fleet_link(folder, fleet) as link:
            online = sum(node.status == "online" for node in link.nodes())
        yield Finding("Link", f"{online} of {len(fleet.devices)} devices online")
    except FedweaveError:
        yield Finding("Link", "does not answer", f"Run: sudo {folder.resolve() / 'install.sh'}")
    if (days := days_left((folder / "server.crt").read_bytes())) < 0:
        yield Finding("Certificate", f"expired {-days} days ago", _RENEW)
    else:
        yield from _proxy(fleet.public_address(fleet.port), folder / "ca.crt")


def _secrets(*paths: Path) -> Iterator[Finding]:
    for path in paths:
        if not path.exists():
            yield Finding("Secret", f"{path} is missing", "Restore it from where it was made.")
        else:
            mode = path.stat().st_mode & 0o777
            yield _unless(not mode & 0o077, "Secret", f"{path}, {mode:o}", f"Run: chmod 600 {path}")


def _proxy(address: str, authority: Path) -> Iterator[Finding]:
    """One request tells reachability, the certificate, the clock, and whether control is shut."""
    context = ssl.create_default_context(cafile=authority)
    try:
        with closing(http.client.HTTPSConnection(address, timeout=10, context=context)) as proxy:
            proxy.connect()
            certificate = ssl.DER_cert_to_PEM_cert(proxy.sock.getpeercert(True) or b"")
            proxy.request("POST", "/v1/control/list-runs")
            response = proxy.getresponse()
            ahead = time.time() - parsedate_to_datetime(response.headers["Date"]).timestamp()
    except ssl.SSLCertVerificationError as error:
        yield Finding(
            "Certificate", error.verify_message, _certificate_remedy(error.verify_message)
        )
        return
    except (OSError, http.client.HTTPException) as error:
        remedy = "Check the network and the server's firewall, and that fedweave-proxy runs there."
        yield Finding("Server", f"{address}: {error}", remedy)
        return
    yield Finding("Server", f"{address} answers")
    days = days_left(certificate.encode())
    yield _unless(days >= RENEWAL_DAYS, "Certificate", f"{days} days left", _RENEW)
    yield _unless(
        -MOST_BEHIND < ahead < MOST_AHEAD,
        "Clock",
        f"{abs(ahead):.0f} s {'ahead of' if ahead > 0 else 'behind'} the server",
        _SET_CLOCK,
    )
    closed = response.status == http.HTTPStatus.FORBIDDEN
    yield _unless(
        closed,
        "Control API",
        "closed to devices" if closed else "OPEN on the devices' port",
        "Anyone who reaches it can run code on every device. Put the generated proxy in front.",
    )


def _certificate_remedy(reason: str) -> str:
    if "not yet valid" in reason:
        return _SET_CLOCK
    if "expired" in reason:
        return f"{_RENEW} If this machine's date is wrong, set that instead."
    if "mismatch" in reason:
        return "On the server, run `fedweave deploy renew --host` with the name dialled here."
    return "This ca.crt belongs to another fleet. Make a new bundle with `deploy add-node`."


def _data(settings: Settings, node: NodeConfig) -> Iterator[Finding]:
    """Read the data, and put a few samples of each modality through its extractor."""
    from fedweave_core.readers import read_samples
    from fedweave_core.samples import Unreadable
    from models.extractors import make_extractor

    try:
        table = read_samples(settings, own_device=node.data is not None)
    except (FedweaveError, OSError) as error:
        yield Finding("Data", f"cannot use {settings.data or settings.dataset}", str(error))
        return
    yield Finding("Data", f"{len(table)} samples of {len(set(table.labels))} classes")
    for name, modality in table.modalities.items():
        if not (cells := [cell for cell in table.cells[name] if cell is not None]):
            continue
        try:
            extractor = make_extractor(modality, models_dir=node.models_dir)
            results = extractor.extract(cells[:: len(cells) // 4 + 1])
        except (FedweaveError, OSError) as error:
            yield Finding("Model", f"{name}: its extractor does not load", str(error))
            continue
        faults = [result.reason for result in results if isinstance(result, Unreadable)]
        fact = f"{name}: extracted {len(results) - len(faults)} of {len(results)} trial samples"
        yield _unless(not faults, "Model", fact, f"Repair or remove: {'; '.join(faults)}")

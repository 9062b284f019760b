"""Add and remove devices: their bundles, and their registration with the link."""

import hashlib
import json
import secrets
import shutil
import time
from contextlib import AbstractContextManager
from pathlib import Path

from pydantic import Field

from fedweave.deployment.environment import NODE_TUNING, flower_environment
from fedweave.deployment.keys import create_node_key, write_secret
from fedweave.deployment.record import (
    LOOPBACK,
    FleetError,
    FleetRecord,
    Member,
    Name,
    Port,
    locked_fleet,
    write_fleet,
)
from fedweave.deployment.runs import RUNS
from fedweave.deployment.server import new_folder
from fedweave.deployment.templates import render
from fedweave.deployment.versions.store import REPORTS, VERSIONS
from fedweave.flower.app_bundle import copy_project
from fedweave.flower.control_api import ControlApi, link_at
from fedweave_core.errors import suggest
from fedweave_core.experiment import load_settings
from fedweave_core.modality import Modality, with_sound
from fedweave_core.paths import write_atomically
from fedweave_core.schema import Schema
from fedweave_core.settings import Settings
from server_app.upkeep.reports import update_reports

BUNDLE_RECORD = "bundle.json"
_TEMPLATES = (
    "fedweave-node.service",
    "node.toml",
    "install.sh",
    "Containerfile",
    "Containerfile.jetson",
    "compose.yaml",
)
_KINDS_WITH_AN_EXTRA = {"image", "text", "audio", "video"}


class NewDevice(Schema):
    """A device to add. The paths are the device's own."""

    name: Name
    data: Path
    modalities: list[str] = Field(default_factory=list)
    weights: bool = False
    light: bool = False
    home: Path = Path("/opt/fedweave")
    venv: Path | None = None
    user: Name = "fedweave"
    port: Port = 9094


def add_device(folder: Path, device: NewDevice) -> Path:
    """Record a device with a new key, and return its bundle."""
    for path in (device.home, device.venv):
        if path and not path.is_absolute():
            raise FleetError(f"'{path}' is a folder on the device, so give its absolute path.")
    if str(device.data).startswith("~") or not str(device.data).isprintable():
        raise FleetError(f"Write --data {str(device.data)!r} as a plain, full path on the device.")
    bundle = folder / "bundles" / device.name
    with locked_fleet(folder) as fleet:
        if device.name in fleet.devices:
            raise FleetError(
                f"The fleet already has a device '{device.name}'. "
                "To give it a new key, first run `fedweave deploy remove-node`."
            )
        with new_folder(bundle) as draft:
            shutil.copy(folder / "ca.crt", draft)
            member = _write_bundle(draft, fleet, device)
        write_fleet(folder, fleet.changed(devices=fleet.devices | {device.name: member}))
    return bundle


def remove_device(folder: Path, name: str) -> None:
    """Strike a device off the record, and set its bundle aside."""
    with locked_fleet(folder) as fleet:
        if name not in fleet.devices:
            raise FleetError(f"The fleet has no device '{name}'. {suggest(name, fleet.devices)}")
        others = {other: member for other, member in fleet.devices.items() if other != name}
        write_fleet(folder, fleet.changed(devices=others))
        update_reports(folder / REPORTS, {name: None})  # a new board may take over the name
        if (bundle := folder / "bundles" / name).exists():
            bundle.rename(bundle.with_name(f"{name}.removed-{time.time_ns()}"))


def fleet_link(folder: Path, fleet: FleetRecord) -> AbstractContextManager[ControlApi]:
    """The fleet's own link, from the server."""
    return link_at(f"{LOOPBACK}:{fleet.link_port}", folder / "ca.crt")


def sync_registrations(folder: Path, link: ControlApi) -> None:
    """Make the link accept the keys in the record, and no others."""
    with locked_fleet(folder) as fleet:
        wanted = {member.public_key.encode(): name for name, member in fleet.devices.items()}
        for node in link.nodes():
            if not wanted.pop(node.public_key, None):
                link.unregister(node.node_id)
        for public_key, name in wanted.items():
            link.register(name, public_key)


def stop_runs(folder: Path, link: ControlApi) -> None:
    """End the Flower runs that a supervisor of this fleet has submitted."""
    for run in link.active_runs():
        out = Path(run.override_config["out"].string if "out" in run.override_config else "")
        if out.parent in (folder.resolve() / RUNS, folder.resolve() / VERSIONS):
            link.stop(run.run_id)


def _write_bundle(bundle: Path, fleet: FleetRecord, device: NewDevice) -> Member:
    settings = load_settings(fleet.experiment)
    modalities = _modalities_of(device, settings)
    extras = sorted({modality.kind for modality in modalities} & _KINDS_WITH_AN_EXTRA)
    venv = device.venv or device.home / "venv"
    server = fleet.public_address(fleet.port)
    in_container = flower_environment(Path("/device"), venv) | NODE_TUNING | {"HOME": "/device"}
    del in_container["PATH"]
    values = dict(device) | {
        "fleet": fleet,
        "venv": venv,
        "scripts": venv / "bin",
        "extras": f"[{','.join(extras)}]" if extras else "",
        "has_weights": device.weights,
        "environment": flower_environment(device.home, venv / "bin") | NODE_TUNING,
        "container_environment": in_container,
        "arguments": [
            *("--superlink", server, "--root-certificates", "ca.crt"),
            *("--auth-supernode-private-key", "node.key", "--node-config", "node.toml"),
            *("--host", LOOPBACK, "--port", str(device.port)),
        ],
    }
    for template in _TEMPLATES:
        render(f"device/{template}", bundle, **values)
    copy_project(bundle / "source")
    record = {"format-version": 1, "server": server, "settings": settings.plain()}
    write_atomically(bundle / BUNDLE_RECORD, json.dumps(record, indent=2).encode())
    if device.weights:
        from models.extractors import save_weights

        (bundle / "weights").mkdir()
        for modality in modalities:
            save_weights(modality, bundle / "weights")

    token = secrets.token_urlsafe(32).encode()
    write_secret(bundle / "completion.token", token)
    public_key = create_node_key(bundle / "node.key")
    return Member(public_key=public_key, token_hash=hashlib.sha256(token).hexdigest())


def _modalities_of(device: NewDevice, settings: Settings) -> list[Modality]:
    for name in device.modalities:
        if name not in settings.modalities:
            raise FleetError(
                f"The experiment has no modality '{name}'. {suggest(name, settings.modalities)}"
            )
    chosen = {name: settings.modalities[name] for name in device.modalities or settings.modalities}
    return list(with_sound(chosen).values())

"""Add, upgrade and remove devices: their bundles, and their registration with the link."""

import hashlib
import secrets
import shutil
import tempfile
import time
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from fedweave.deployment.bundle import write_bundle
from fedweave.deployment.keys import create_node_key, write_secret
from fedweave.deployment.record import (
    LOOPBACK,
    FleetError,
    FleetRecord,
    Member,
    locked_fleet,
    read_fleet,
    write_fleet,
)
from fedweave.deployment.runs import RUNS
from fedweave.deployment.server import new_folder
from fedweave.deployment.setup import DeviceSetup
from fedweave.deployment.versions.store import REPORTS, VERSIONS
from fedweave.flower.control_api import ControlApi, link_at
from fedweave_core.errors import suggest
from server_app.upkeep.reports import update_reports


def add_device(folder: Path, device: DeviceSetup) -> Path:
    """Record a device with a new key, and return its bundle."""
    bundle = folder / "bundles" / device.name
    fleet = read_fleet(folder)
    if device.name in fleet.devices:
        raise FleetError(
            f"The fleet already has a device '{device.name}'. For a newer bundle, add --upgrade. "
            "To give it a new key, first run `fedweave deploy remove-node`."
        )
    # Downloads can take long, and the supervisor needs the fleet's lock meanwhile.
    with new_folder(bundle) as draft:
        shutil.copy(folder / "ca.crt", draft)
        write_bundle(draft, fleet, device)
        token = secrets.token_urlsafe(32).encode()
        write_secret(draft / "completion.token", token)
        public_key = create_node_key(draft / "node.key")
    token_hash = hashlib.sha256(token).hexdigest()
    member = Member(public_key=public_key, token_hash=token_hash, setup=device.plain())
    with locked_fleet(folder) as fleet:
        write_fleet(folder, fleet.changed(devices=fleet.devices | {device.name: member}))
    return bundle


def recorded_setup(folder: Path, name: str) -> dict[str, Any]:
    """The options that a device was last given. Version 0.1.0 recorded none."""
    return _member(read_fleet(folder), name).setup


def upgrade_device(folder: Path, device: DeviceSetup) -> Path:
    """Write a device's bundle again, but for its secrets and its own configuration."""
    bundle = folder / "bundles" / device.name
    bundle.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".draft-", dir=bundle.parent) as name:
        draft = Path(name)
        shutil.copy(folder / "ca.crt", draft)
        write_bundle(draft, read_fleet(folder), device)
        (draft / "node.toml").unlink()
        with locked_fleet(folder) as fleet:
            member = _member(fleet, device.name).model_copy(update={"setup": device.plain()})
            bundle.mkdir(mode=0o700, exist_ok=True)
            shutil.rmtree(bundle / "wheels", ignore_errors=True)
            for path in list(draft.iterdir()):
                if path.is_dir():
                    shutil.rmtree(bundle / path.name, ignore_errors=True)
                path.replace(bundle / path.name)
            write_fleet(folder, fleet.changed(devices=fleet.devices | {device.name: member}))
    return bundle


def remove_device(folder: Path, name: str) -> None:
    """Strike a device off the record, and set its bundle aside."""
    with locked_fleet(folder) as fleet:
        _member(fleet, name)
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


def _member(fleet: FleetRecord, name: str) -> Member:
    if name not in fleet.devices:
        raise FleetError(f"The fleet has no device '{name}'. {suggest(name, fleet.devices)}")
    return fleet.devices[name]

"""Write the folder that installs a device."""

import json
from pathlib import Path

from fedweave.deployment.environment import LIGHT_TUNING, NODE_TUNING, flower_environment
from fedweave.deployment.record import LOOPBACK, FleetRecord
from fedweave.deployment.requirements import completed_image, device_requirements, modalities_of
from fedweave.deployment.setup import DeviceSetup
from fedweave.deployment.templates import render
from fedweave.deployment.wheels import add_wheels
from fedweave.flower.app_bundle import copy_project, project_files
from fedweave_core.experiment import load_settings
from fedweave_core.paths import write_atomically
from fedweave_core.progress import log
from models.extractors import save_weights

BUNDLE_RECORD = "bundle.json"


def write_bundle(bundle: Path, fleet: FleetRecord, device: DeviceSetup) -> None:
    """Everything but the certificate and the secrets."""
    settings = load_settings(fleet.experiment)
    own = modalities_of(device, settings)
    if not own:
        log.warning(
            "%s lists no `modalities`, so the device can extract only signals and vectors.",
            fleet.experiment,
        )
    weights = bundle / "weights" if device.weights else None
    if weights:
        weights.mkdir()
        for modality in filter(None, [*own.values(), completed_image(own, settings)]):
            save_weights(modality, weights)
    on_a_gpu = device_requirements(device, settings, fleet.completion, weights, gpu=True)
    _render_templates(bundle, fleet, device, on_a_gpu)
    copy_project(bundle / "source")
    record = {
        "format-version": 1,
        "server": fleet.public_address(fleet.port),
        "settings": settings.plain(),
    }
    write_atomically(bundle / BUNDLE_RECORD, json.dumps(record, indent=2).encode())

    lines = on_a_gpu  # install.sh may be told to take a CUDA build of torch
    if device.wheels:
        on_a_cpu = device_requirements(device, settings, fleet.completion, weights, gpu=False)
        lines = add_wheels(bundle, on_a_cpu, device.platform, device.python)
    write_atomically(bundle / "requirements.txt", "".join(f"{line}\n" for line in lines).encode())


def _render_templates(
    bundle: Path, fleet: FleetRecord, device: DeviceSetup, unpinned: list[str]
) -> None:
    venv = device.venv or device.home / "venv"
    tuning = NODE_TUNING | (LIGHT_TUNING if device.light else {})
    in_container = flower_environment(Path("/device"), venv) | tuning | {"HOME": "/device"}
    del in_container["PATH"]
    values = dict(device) | {
        "fleet": fleet,
        "venv": venv,
        "scripts": venv / "bin",
        "unpinned": unpinned,
        "has_weights": device.weights,
        "environment": flower_environment(device.home, venv / "bin") | tuning,
        "container_environment": in_container,
        "arguments": [
            *("--superlink", fleet.public_address(fleet.port), "--root-certificates", "ca.crt"),
            *("--auth-supernode-private-key", "node.key", "--node-config", "node.toml"),
            *("--host", LOOPBACK, "--port", str(device.port)),
        ],
    }
    for path in map(Path, project_files()):
        if path.match("deploy/device/*.j2"):
            render(f"device/{path.stem}", bundle, **values)

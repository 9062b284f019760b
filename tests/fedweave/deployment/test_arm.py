"""An emulated ARM node, installed from its bundle's wheels, in a fleet of x86 nodes."""

import json
import os
import platform
import shutil
import subprocess
import sys
from io import StringIO
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from benchmarks.local_fleet import SENSORS, LocalFleet, Service
from fedweave.deployment.runs import delivered
from fedweave.deployment.server import find_nginx
from tests.emulated_arm import QEMU, install_on_arm

ARM = "pi-b"  # it shares one sensor, and alone owns another
TOOLS = find_nginx() and shutil.which(QEMU) and shutil.which("debootstrap")

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not (TOOLS and platform.machine() == "x86_64" and os.geteuid() == 0),
        reason="needs x86-64, root, nginx, debootstrap and qemu-user-static",
    ),
]


def output_of(*command, folder):
    environment = {"PATH": os.defpath, "HOME": str(folder), "OMP_NUM_THREADS": "1"}
    return subprocess.check_output(command, cwd=folder, env=environment, text=True)


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    """A fleet whose run has finished."""
    settings = {"rounds": 2, "quorum": 1, "join-timeout": 3600, "round-timeout": 3600}
    fleet = LocalFleet(tmp_path_factory.mktemp("arm"), settings)
    bundle, venv = fleet.bundle(ARM), fleet.root / "venv"
    fleet.deploy("add-node", ARM, "--upgrade", "--wheels", "--platform", "aarch64", "--venv", venv)
    fleet.arm_python = install_on_arm(bundle, venv)
    # Compile these once, before several processes would each do it.
    modules = "flwr.supernode.cli, client_app.app, client_app.learning.training"
    output_of(fleet.arm_python, "-c", f"import {modules}", folder=fleet.root)
    fleet.services[ARM] = Service(bundle / "fedweave-node.service", fleet.root, ARM)
    fleet.services[ARM].environment["OMP_NUM_THREADS"] = "1"
    with fleet.running():
        fleet.wait_until(lambda: delivered(fleet.run) == set(SENSORS), 3600)
        fleet.programs = {
            Path(process.exe()).name for process in fleet.services[ARM].processes("worker")
        }
        fleet.programs |= {Path(fleet.services[ARM].processes()[0].exe()).name}
    return fleet


def test_the_node_is_emulated_and_has_a_cpu_build_of_torch(fleet):
    assert fleet.programs == {QEMU}
    code = "import platform, torch; print(platform.machine(), torch.version.cuda)"
    assert output_of(fleet.arm_python, "-c", code, folder=fleet.root) == "aarch64 None\n"


def test_it_trains_in_every_round_and_gets_the_model(fleet):
    rounds = [json.loads(line) for line in (fleet.run / "metrics.jsonl").read_text().splitlines()]
    assert [(line["devices"], line["dropped"]) for line in rounds] == [(3, [])] * 2
    copies = {(fleet.bundle(n) / "state/model/model.safetensors").read_bytes() for n in SENSORS}
    assert len(copies) == 1
    assert (fleet.bundle(ARM) / "state/model/personal.safetensors").exists()


@pytest.mark.parametrize(
    ("model", "peer"), [("state/model/model.safetensors", "pi-a"), ("state/model", ARM)]
)
def test_it_predicts_what_x86_does_with_the_shared_and_the_personal_model(fleet, model, peer):
    command = ("-m", "fedweave", "predict", model, fleet.manifests[ARM])
    arm, x86 = (
        pd.read_csv(StringIO(output_of(python, *command, folder=fleet.bundle(name))))
        for python, name in ((fleet.arm_python, ARM), (sys.executable, peer))
    )
    gap = np.abs(arm.filter(like="probability_") - x86.filter(like="probability_")).max(axis=None)
    print(f"{len(arm)} samples. The probabilities differ by {gap:.1e} at most.")
    assert arm["prediction"].equals(x86["prediction"]) and gap < 1e-3
    assert (arm["prediction"] == arm["label"]).mean() > 0.75

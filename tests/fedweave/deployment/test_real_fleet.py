"""The link, the proxy and three real nodes, from the generated files, with TLS and node keys."""

import http.client
import json
import os
import re
import shutil
import ssl
import subprocess

import numpy as np
import pytest

import fedweave
from benchmarks.local_fleet import SENSORS, LocalFleet, Service
from benchmarks.stock import STOCK_APP
from fedweave.deployment.devices import fleet_link
from fedweave.deployment.doctor import examine
from fedweave.deployment.keys import create_node_key
from fedweave.deployment.record import read_fleet
from fedweave.deployment.runs import delivered, read_summary
from fedweave.deployment.server import find_nginx
from fedweave.flower.process_guard import free_port, path_with_scripts
from fedweave_core.protocol.messages.base import Answer
from fedweave_core.stored.model_file import StoredModel, read_stored
from server_app.checkpoints import Checkpoints

pytestmark = pytest.mark.skipif(not find_nginx(), reason="needs nginx")

# Loaded into the ServerApp's process, to keep a copy of every reply that reaches it.
TAP = """
import pathlib, sys
if "flwr-serverapp" in " ".join(sys.orig_argv[:2]):
    from flwr.supercore.inflatable import inflatable_utils as utils
    inflate = utils.inflate_object_from_contents

    def inflate_and_keep(name, *arguments, **options):
        reply = inflate(name, *arguments, **options)
        if hasattr(reply, "content"):
            parts = [reply.content[str(number)] for number in range(len(reply.content))]
            assert all(set(part) == {"data", "size"} for part in parts)
            data = b"".join(part["data"] for part in parts)
            pathlib.Path(__file__).with_name(name + ".reply").write_bytes(data)
        return reply

    utils.inflate_object_from_contents = inflate_and_keep
"""


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    """A fleet whose run has finished. Only the link and the proxy still run."""
    fleet = LocalFleet(tmp_path_factory.mktemp("fleet"), {"rounds": 2})
    (fleet.root / "tap").mkdir()
    (fleet.root / "tap/sitecustomize.py").write_text(TAP)
    fleet.services["link"].environment["PYTHONPATH"] = str(fleet.root / "tap")
    with fleet.running():
        fleet.wait_until(lambda: delivered(fleet.run) == set(SENSORS), 600)
        fleet.status = fleet.deploy("status")
        for name in ("run", *SENSORS):
            fleet.services[name].stop()
        yield fleet


def test_the_model_learns_from_all_three(fleet):
    rounds = [json.loads(line) for line in (fleet.run / "metrics.jsonl").read_text().splitlines()]
    assert [(line["devices"], line["dropped"]) for line in rounds] == [(3, [])] * 2
    last, previous = map(read_stored, Checkpoints(fleet.run / "checkpoints").paths())
    for name, weights in last.under("model/models").items():
        assert (weights != previous.under("model/models")[name]).any()
    assert read_summary(fleet.run)["macro_f1"] > 0.75
    assert StoredModel.read(fleet.run).spec.modalities == ["acc", "gyro", "spin"]
    assert len(re.findall(r"online +just now +version 1 ", fleet.status)) == 3


def test_each_device_predicts_with_its_own_copy(fleet):
    for name, manifest in fleet.manifests.items():
        rows = fedweave.load(fleet.bundle(name) / "state/model").predict(manifest)
        assert (rows["prediction"] == rows["label"]).mean() > 0.75


def test_every_sensor_is_in_the_start_and_all_that_arrived_is_masked(fleet):
    summary = read_summary(fleet.run)
    assert StoredModel.read(fleet.run).start.covered.all() and np.sum(summary["confusion"]) > 100
    statistics = Checkpoints(fleet.run / "checkpoints").load_statistics()
    assert (statistics.modalities, statistics.summed) == ({"acc"}, set(SENSORS))

    answers = [Answer.from_bytes(path.read_bytes()) for path in fleet.root.glob("tap/*.reply")]
    addends = [a for answer in answers for a in (answer.reply or {}).get("addends", {}).values()]
    long = [addend["entries"] for addend in addends if len(addend["entries"]) > 5000]
    assert len(long) >= 3 * 8  # each node's classes, scale, statistics and updates
    for entries in long:  # unmasked, nearly all would be small numbers
        assert (entries >> (8 * entries.itemsize - 2) == 1).mean() == pytest.approx(0.25, abs=0.03)


def test_flwr_run_is_refused_on_the_devices_port(fleet, tmp_path):
    config = (fleet.folder / "flwr/config.toml").read_text()
    (tmp_path / "config.toml").write_text(config.replace(f":{fleet.link_port}", f":{fleet.port}"))
    environment = os.environ | {"FLWR_HOME": str(tmp_path), "PATH": path_with_scripts()}
    done = subprocess.run(["flwr", "run", STOCK_APP], env=environment, capture_output=True)
    assert done.returncode != 0 and b"403" in done.stdout + done.stderr


@pytest.mark.parametrize(
    "path",
    [
        "/v1/control/register-node",
        "/v1/runtime/acquire-task",
        "/v1/fleet/../control/list-runs",
        "/v1/fleet/%2e%2e/control/list-runs",
    ],
)
def test_the_proxy_passes_only_the_fleet_api(fleet, path):
    context = ssl.create_default_context(cafile=fleet.folder / "ca.crt")
    proxy = http.client.HTTPSConnection("127.0.0.1", fleet.port, context=context)
    proxy.request("POST", path)
    assert proxy.getresponse().status == 403
    proxy.close()


def test_an_unregistered_node_is_refused(fleet, tmp_path):
    for name in ("ca.crt", "node.toml"):
        shutil.copy(fleet.bundle("pi-a") / name, tmp_path)
    create_node_key(tmp_path / "node.key")
    stranger = Service(fleet.bundle("pi-a") / "fedweave-node.service", tmp_path, "stranger")
    stranger.folder, stranger.command[-1] = tmp_path, str(free_port())
    stranger.start()
    try:
        stranger.wait_for_line("Failed to initialize")
    finally:
        stranger.stop()
    assert "SuperNode ID" not in stranger.log.read_text()


def test_doctor_passes_a_sound_device_and_finds_an_open_control_api(fleet):
    bundle = fleet.bundle("pi-b")
    findings = list(examine(bundle))
    assert {"Clock", "Certificate", "Control API", "Data", "Model"} <= {f.topic for f in findings}
    assert not [finding for finding in findings if finding.remedy]

    record = bundle / "bundle.json"
    record.write_text(record.read_text().replace(f":{fleet.port}", f":{fleet.link_port}"))
    assert [finding.topic for finding in examine(bundle) if finding.remedy] == ["Control API"]


def test_a_removed_device_loses_its_registration(fleet):
    fleet.deploy("add-node", "spare", "--data", "samples.csv")
    with fleet_link(fleet.folder, read_fleet(fleet.folder)) as link:
        assert {node.name for node in link.nodes()} == {*SENSORS, "spare"}
        fleet.deploy("remove-node", "spare")
        assert {node.name for node in link.nodes()} == set(SENSORS)

"""What commit 0197f9b stored must open, predict and resume in every later release.

That commit wrote `format-1/`, as if in /srv/example. Never write those files again.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import fedweave
from fedweave.cli import app
from fedweave.deployment.keys import create_authority
from fedweave.deployment.planner import Planner
from fedweave.deployment.record import read_fleet
from fedweave.deployment.visits import Node
from fedweave.flower.process_guard import free_port
from fedweave_core.protocol.messages.statistics import SumStatistics
from fedweave_core.stored.model_file import read_stored
from tests.operated import Supervised
from tests.toy import RealFleet, metrics

STORED = Path(__file__).with_name("format-1")
EXPECTED = json.loads((STORED / "expected.json").read_text())


@pytest.fixture
def home(tmp_path):
    """A copy of the stored files, with the paths in them moved along."""
    home = shutil.copytree(STORED, tmp_path / "example")
    for path in [*home.rglob("settings.yaml"), home / "fleet/fleet.json"]:
        path.write_text(path.read_text().replace("/srv/example", str(home)))
    return home


def probabilities(model, rows):
    return fedweave.load(model).predict(rows).filter(like="probability_").to_numpy()


def plan_run(folder):
    return Planner(folder).next_job([Node(2, "a", online=True)])


def command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output


def test_a_closed_form_model_predicts_as_it_did():
    found = probabilities(STORED / "first", {"chest": "7 5.2 30 400"})
    np.testing.assert_allclose(found, [[0.55887, 0.4301, 0.01103]], atol=1e-4)


@pytest.mark.parametrize("sensors", EXPECTED["msa"])
def test_an_msa_model_predicts_as_it_did(sensors):
    rows = pd.read_csv(STORED / "samples.csv")[:3][sensors.split("+")]
    found = probabilities(STORED / "msa", rows)
    np.testing.assert_allclose(found, EXPECTED["msa"][sensors], atol=1e-4)


def test_a_model_reads_signal_files_as_it_did():
    rows = [{"hum": str(STORED / f"signals/{number}.csv")} for number in range(3)]
    found = probabilities(STORED / "signals", rows)
    np.testing.assert_allclose(found, EXPECTED["signals"], atol=1e-3)


def test_a_finished_run_is_reported_and_not_trained_again(home):
    summary = json.loads((home / "msa/summary.json").read_text())
    assert fedweave.run(out=home / "msa", resume=True).summary == summary
    assert "MSA weights" in (home / "msa/report.html").read_text()


def test_a_run_in_mid_run_resumes(home):
    before, run = metrics(home / "mid-run"), home / "mid-run"
    as_stored = fedweave.run(out=run, resume=True, rounds=3).summary
    assert as_stored["macro_f1"] == pytest.approx(EXPECTED["mid-run"]["macro_f1"])
    assert fedweave.run(out=run, resume=True, rounds=30).summary["macro_f1"] > 0.8
    assert metrics(run)[:2] == before and [m["round"] for m in metrics(run)] == [*range(1, 31)]


def test_a_private_run_resumes_with_the_noise_that_it_began_with(home):
    run = home / "private"
    before = read_stored(max(run.glob("checkpoints/round-*")))
    summary = fedweave.run(out=run, resume=True).summary
    assert summary["privacy"] == before.header["notes"]["privacy"] and summary["best_round"] == 4
    assert summary["macro_f1"] > 0.5
    model = fedweave.load(run).stored
    np.testing.assert_equal(
        model.start.single_weights, before.arrays["model/foundation/single_weights"]
    )
    assert not np.allclose(model.models["*"], before.arrays["model/models/*"])
    assert fedweave.run(out=run, resume=True).summary == summary


def test_a_fleets_run_resumes_without_summing_anyone_again(home, impatient):
    job = plan_run(home / "fleet")
    assert job.out.name == "wearables-9f9ded8c"
    statistics = job.out / "checkpoints/statistics.safetensors"
    before = read_stored(statistics).arrays
    fleet = RealFleet(
        home, {name: {"rows": 45, "modalities": ["wrist", "chest"]} for name in "abc"}
    )
    summary = fleet.conduct(job.settings, job.out, resume=True)
    assert (summary["start"], summary["rounds"]) == ("closed-form", 5)
    assert summary["macro_f1"] > 0.9 and len(metrics(job.out)) == 5
    assert SumStatistics not in fleet.kinds()
    np.testing.assert_equal(read_stored(statistics).arrays, before)
    assert fedweave.load(home / "a/model").classes == summary["classes"]


def test_a_fleets_statistics_alone_give_its_start(home, impatient):
    job = plan_run(home / "fleet")
    for path in job.out.glob("checkpoints/round-*"):
        before = read_stored(path).under("model/foundation")
        path.unlink()
    fleet = RealFleet(
        home, {name: {"rows": 45, "modalities": ["wrist", "chest"]} for name in "abc"}
    )
    assert fleet.conduct(job.settings, job.out, resume=True)["macro_f1"] > 0.9
    assert SumStatistics not in fleet.kinds()
    start = fedweave.load(job.out).stored.start
    np.testing.assert_allclose([start.mean, start.factor], [before["mean"], before["factor"]], 1e-5)


def test_a_fleet_folder_keeps_its_devices_and_takes_more(home):
    folder = home / "fleet"
    members = read_fleet(folder).devices
    create_authority(folder)
    command("deploy", "renew", "--fleet", folder)
    (folder / "fleet.json").write_text(
        (folder / "fleet.json").read_text().replace("8000", str(free_port()))
    )
    command("deploy", "add-node", "d", "--data", "/srv/data/samples.csv", "--fleet", folder)
    devices = read_fleet(folder).devices
    assert list(devices) == ["a", "b", "c", "d"] and devices | members == devices
    assert "hub.example.org:8443" in (folder / "bundles/d/fedweave-node.service").read_text()


@pytest.mark.parametrize("edited", [False, True])
def test_a_finished_fleet_upgrades_with_its_model_as_the_first_version(home, impatient, edited):
    run = home / "fleet/runs/wearables-9f9ded8c"
    shutil.copytree(home / "finished-run", run, dirs_exist_ok=True)
    run.with_name("current").symlink_to(run.name)
    stored = {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}
    for name in "ab":  # c was offline at the end
        (home / name / "model").mkdir(parents=True)
        shutil.copy(run / "model.safetensors", home / name / "model")
    if edited:
        with (home / "wearables.yaml").open("a") as experiment:
            experiment.write("seed: 1\n")
    devices = {name: {"rows": 45, "modalities": ["wrist", "chest"]} for name in "abc"}
    fleet = Supervised(home, RealFleet(home, devices))

    fleet.step()
    first = fleet.history.current
    assert (first.number, first.contributors, first.macro_f1) == (1, ["a", "b", "c"], 1.0)
    assert fleet.model(1) == stored[run / "model.safetensors"] and fleet.held() == [1, 1, 1]
    assert fleet.settle() == "Every device has the model."
    assert fleet.history.last_number == 1 + edited
    second = fleet.history.versions[-1] if edited else fleet.refresh()
    assert second.contest.current.samples == 27 and second.contest.candidate.accuracy > 0.9
    fleet.deploy("promote")
    fleet.settle()
    assert fleet.held() == [2, 2, 2]
    fleet.deploy("rollback")
    fleet.settle()
    assert fleet.held() == [1, 1, 1]
    assert all(path.read_bytes() == content for path, content in stored.items())

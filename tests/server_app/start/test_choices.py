"""What validation decides about the start, and what becomes of the validation samples."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import fedweave
from fedweave_core.stored.model_file import StoredModel
from server_app.checkpoints import Checkpoints
from tests.toy import RealFleet

pytestmark = pytest.mark.usefixtures("impatient")


def cells(values):
    return [" ".join(f"{value:.4f}" for value in row) for row in values]


def test_a_sensor_that_misleads_beside_another_is_left_out(tmp_path):
    """The echo is often right, and so trusted by itself. But it only repeats the other, badly."""
    rng, labels = np.random.default_rng(0), np.arange(9000) % 2
    good = labels * 2.0 + rng.normal(size=9000)
    table = pd.DataFrame(
        {"label": labels, "good": good, "echo": good + 0.7 * rng.normal(size=9000)}
    )
    table["split"] = np.repeat(["train", "val", "test"], 3000)
    table.to_csv(tmp_path / "samples.csv", index=False)
    options = {"modalities": {"good": "vector", "echo": "vector"}, "missing_rate": 1, "rounds": 0}
    run = fedweave.run(data=tmp_path / "samples.csv", out=tmp_path / "run", **options).folder
    of_good, of_echo = np.diff(StoredModel.read(run).start.set_weights[-1]).ravel()
    assert of_echo < 0.4 * of_good  # 0.67, if both opinions were simply added


def test_sensors_that_only_validation_has_together_are_fused_as_they_were_tried(tmp_path):
    """A joint classifier from those few samples alone would be poor, and nothing has judged it."""
    rng, labels = np.random.default_rng(0), np.arange(1800) % 6
    table = pd.DataFrame({"label": labels})
    for name in "ab":
        table[name] = cells(np.eye(6, 400)[labels] * 3.5 + rng.normal(size=(1800, 400)))
    table.to_csv(tmp_path / "samples.csv", index=False)
    options = {"modalities": dict.fromkeys("ab", "vector"), "missing_rate": 1, "rounds": 0}
    summary = fedweave.run(data=tmp_path / "samples.csv", out=tmp_path / "run", **options).summary
    scores = {name: own["accuracy"] for name, own in summary["by_modalities"].items()}
    assert scores["a+b"] > max(scores["a"], scores["b"], 0.95)


def fleet_without_validation(folder, devices):
    fleet = RealFleet(folder, devices)
    for name in devices:
        table = pd.read_csv(folder / f"{name}.csv")
        table.replace({"split": {"val": "train"}}).to_csv(folder / f"{name}.csv", index=False)
    return fleet


def test_carved_validation_samples_end_up_in_the_start_but_given_ones_do_not(tmp_path):
    devices = {name: {} for name in "abc"}
    carved = fleet_without_validation(tmp_path / "carved", devices)
    given = RealFleet(tmp_path / "given", devices)
    for fleet, samples in ((carved, 3 * 96), (given, 3 * 72)):
        fleet.run(rounds=0)
        parts = fleet.statistics().parts("train", "val")
        assert sum(moments.counts.sum() for _, moments in parts) == pytest.approx(samples)
    assert Checkpoints(tmp_path / "given/run/checkpoints").load_trial_start() is None


@pytest.mark.parametrize("devices", ["abc", "a"])
def test_rounds_are_validated_on_a_start_that_has_not_seen_those_samples(tmp_path, devices):
    fleet = fleet_without_validation(tmp_path, {name: {} for name in devices})
    fleet.run(rounds=1)
    fleet.run(rounds=2, resume=True)
    trial = Checkpoints(tmp_path / "run/checkpoints").load_trial_start()
    assert not trial.same_as(StoredModel.read(tmp_path / "run").start)
    starts = {r.round: r.start for _, r, _ in fleet.traffic if hasattr(r, "round")}
    assert len(starts) == 3 and all(start.same_as(trial) for start in starts.values())


@pytest.mark.parametrize("helpful", [True, False])
def test_completed_samples_count_only_if_they_help(tmp_path, monkeypatch, helpful):
    """Most photos are filled in, with a look of the right class or of the next one."""
    rng, labels = np.random.default_rng(0), np.arange(1500) % 3
    means = np.eye(3, 60) * 2.5
    table = pd.DataFrame({"label": labels, "note": cells(rng.normal(size=(1500, 2)))})
    table["photo"] = cells(means[labels] + rng.normal(size=(1500, 60)))
    table.to_csv(tmp_path / "samples.csv", index=False)

    def fill(features, table, rows, *_):
        missing, shown = (
            ~features.present["photo"],
            np.array(table.labels, int)[rows] + (not helpful),
        )
        made = means[shown % 3] + rng.normal(size=(len(rows), 60))
        values = np.where(missing[:, None], made, features.values["photo"]).astype(np.float32)
        return replace(
            features,
            values=features.values | {"photo": values},
            present=features.present | {"photo": np.ones(len(rows), bool)},
            completed={"photo": missing},
        )

    def accuracy(name):
        summary = fedweave.run(
            data=tmp_path / "samples.csv",
            modalities={"note": "vector", "photo": "vector"},
            missing_rate=0.96,
            missing_modalities=["photo"],
            rounds=0,
            out=tmp_path / name,
        ).summary
        return summary["by_modalities"]["photo"]["accuracy"]

    masked = accuracy("masked")
    monkeypatch.setattr("client_app.data.local_data.complete", fill)
    assert accuracy("filled") >= masked + (0.02 if helpful else -0.01)

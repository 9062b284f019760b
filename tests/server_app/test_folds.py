import json
import shutil

import numpy as np
import pandas as pd
import pytest

import fedweave
from fedweave_core.errors import SettingsError
from fedweave_core.protocol.messages.greet import Greet
from server_app.scores.printed import describe
from tests.toy import MODALITIES, RealFleet, write_manifest


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """Three devices with three people each. One person alone can hop."""
    table = pd.read_csv(write_manifest(tmp_path_factory.mktemp("toy") / "toy.csv", 360))
    table.loc[::11, "label"] = "sit"
    table.loc[:9, "label"] = "hop"
    return table.drop(columns="split").assign(group=table.index // 40, device=table.index // 120)


@pytest.fixture(scope="module")
def result(tmp_path_factory, table):
    folder = tmp_path_factory.mktemp("folds")
    table.to_csv(folder / "all.csv", index=False)
    return fedweave.run(
        data=folder / "all.csv", modalities=MODALITIES, folds=3, rounds=1, out=folder / "run"
    )


def test_every_sample_is_tested_once_by_a_model_that_never_saw_its_group(result, table):
    summary, folders = result.summary, [result.folder / "folds" / str(n) for n in range(3)]
    folds = [json.loads((folder / "summary.json").read_text()) for folder in folders]
    assert summary["test_samples"] == sum(fold["test_samples"] for fold in folds) == len(table)
    assert [fold["accuracy"] for fold in summary["folds"]] == [fold["accuracy"] for fold in folds]
    assert (summary["intervals"]["over"], summary["intervals"]["count"]) == ("groups", 9)
    assert summary["sensors"]["wrist"]["test_samples"] == len(table)

    expected = pd.DataFrame(0, summary["classes"], summary["classes"])
    for folder in folders:
        scores = fedweave.load(folder).evaluate(folder / "settings.yaml")
        expected.loc[scores["classes"], scores["classes"]] += np.array(scores["confusion"])
    assert summary["confusion"][1:] == expected.to_numpy()[1:].tolist()
    assert summary["accuracy"] == pytest.approx(np.trace(expected) / len(table))
    assert summary["classes"][0] == "hop" and sum(summary["confusion"][0]) == 10
    assert [device["test_samples"] for device in summary["devices"]] == [120] * 3

    text = describe(summary)
    assert "pooled over 3 folds" in text and "on 9 groups that it had not seen" in text
    assert "Only in one fold's test split, so never learned, and counted as errors: hop" in text


def test_each_devices_comparison_is_pooled_too(result):
    own_data, shared = result.summary["own_data"], result.summary["devices"]
    assert own_data["test"] == "own" and len(own_data["devices"]) == 3
    for device, scored in zip(own_data["devices"], shared, strict=True):
        assert device["test_samples"] == 120
        assert device["shared"]["accuracy"] == pytest.approx(scored["accuracy"])
    assert own_data["shared"]["worst_accuracy"] == pytest.approx(result.summary["worst_accuracy"])


def test_a_crash_loses_no_finished_fold(result, tmp_path, monkeypatch, log):
    def crash(grid, settings, *rest):
        return 1 / 0 if settings.fold == 2 else run_fold(grid, settings, *rest)

    from server_app.app import _run_fold as run_fold

    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("server_app.app._run_fold", crash)
        fedweave.run(result.folder / "settings.yaml", out=tmp_path / "run")
    resumed = fedweave.run(out=tmp_path / "run", resume=True).summary
    assert log.text.count("Resuming after round 1") == 3
    assert resumed | {"traffic": None} == result.summary | {"traffic": None}


def test_a_sweep_ranks_cross_validated_runs(result, tmp_path):
    shutil.copy(result.folder / "settings.yaml", tmp_path / "base.yaml")
    (tmp_path / "sweep.yaml").write_text("experiment: base.yaml\ngrid: {folds: [3, 10]}")
    with pytest.raises(SettingsError, match=r"folds=10.*9 groups"):
        fedweave.sweep(tmp_path / "sweep.yaml", out=tmp_path / "sweep", jobs=1)
    (tmp_path / "sweep.yaml").write_text("experiment: base.yaml")
    (row,) = fedweave.sweep(tmp_path / "sweep.yaml", out=tmp_path / "sweep", jobs=1).rows
    assert row["accuracy"] == pytest.approx(result.summary["accuracy"])


@pytest.mark.parametrize("options", [{"folds": 3}, {"folds": 3, "fold": 1}])
def test_real_devices_refuse_folds_before_any_sum(tmp_path, options):
    fleet = RealFleet(tmp_path, {name: {} for name in "abc"})
    with pytest.raises(SettingsError, match="Real devices do not run `folds`"):
        fleet.run(**options)
    assert fleet.kinds() == {Greet} and not (tmp_path / "run").exists()

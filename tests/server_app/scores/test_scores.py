"""The scores of a run, against what its model predicts."""

import json

import numpy as np
import pandas as pd
import pytest

import fedweave
from client_app.app import app
from client_app.node import release
from fedweave.flower.in_process import InProcessGrid
from fedweave_core.experiment import load_settings
from fedweave_core.intervals import Moments, share_interval
from fedweave_core.protocol.messages.score import ScoreModel
from server_app.app import conduct
from server_app.scores.printed import describe
from tests.toy import MODALITIES, RealFleet, changed, write_manifest

pytestmark = pytest.mark.usefixtures("impatient")
OPTIONS = {"modalities": MODALITIES, "rounds": 0, "personal": False}


def simulate(folder, table, **options):
    table.to_csv(folder / "all.csv", index=False)
    return fedweave.run(data=folder / "all.csv", out=folder / "sim", **OPTIONS | options)


def hits(folder, rows):
    return (
        fedweave.load(folder).predict(rows)["prediction"] == rows["label"].to_numpy()
    ).to_numpy()


@pytest.fixture
def table(tmp_path):
    return pd.read_csv(write_manifest(tmp_path / "toy.csv"))


def test_each_device_is_scored_on_its_own_rows_real_or_simulated(tmp_path):
    devices = {name: {} for name in "abcde"} | {"f": {"modalities": ["chest"]}}
    fleet, tables = RealFleet(tmp_path, devices), []
    for number, name in enumerate(devices):
        own = pd.read_csv(tmp_path / f"{name}.csv")
        own.loc[own.index[own["split"] == "test"][: 4 * number], "label"] = "sit"
        own.to_csv(tmp_path / f"{name}.csv", index=False)
        tables.append(own.assign(device=name))
    real, simulated = fleet.run(**OPTIONS), simulate(tmp_path, pd.concat(tables)).summary
    expected = [hits(tmp_path / "run", own[own["split"] == "test"]).mean() for own in tables]
    assert min(expected) < 0.6 < 0.9 < max(expected)
    for summary in (real, simulated):
        assert [device["accuracy"] for device in summary["devices"]] == pytest.approx(expected)
        assert summary["worst_accuracy"] == pytest.approx(min(expected))
        assert {device["test"] for device in summary["devices"]} == {"own"}
        assert (summary["intervals"]["over"], summary["intervals"]["count"]) == ("devices", 6)
    assert real["sensors"] == simulated["sensors"] and real["intervals"] == simulated["intervals"]
    for name, scores in real["by_modalities"].items():
        assert scores["macro_f1"] == pytest.approx(simulated["by_modalities"][name]["macro_f1"])


def test_a_score_is_never_shown_for_a_sensor_that_was_not_there(tmp_path, table):
    testing = table["split"] == "test"
    table.loc[testing, "ankle"] = None
    table.loc[table.index[testing][:25], "wrist"] = None
    result = simulate(tmp_path, table, devices=3)
    summary, both = result.summary, table[testing].dropna(subset="wrist")
    sizes = {name: scores["test_samples"] for name, scores in summary["by_modalities"].items()}
    assert sizes == {"wrist": 35, "chest": 60, "chest+wrist": 35}
    assert summary["sensors"]["ankle"] is None
    assert "ankle: not measured, as no test sample has it." in describe(summary)
    having, without = hits(result.folder, both), hits(result.folder, both.drop(columns="wrist"))
    wrist = summary["sensors"]["wrist"]
    assert (wrist["with"], wrist["without"]) == pytest.approx((having.mean(), without.mean()))
    assert wrist["test_samples"] == 35 and wrist["gain"] == pytest.approx(
        wrist["with"] - wrist["without"]
    )


def test_classes_on_one_side_only_and_copies_are_named(tmp_path, table):
    table.loc[(table["split"] == "test") & (table["label"] == "walk"), "label"] = "fly"
    summary = simulate(
        tmp_path, pd.concat([table, table[:2].assign(split="test")]), devices=3
    ).summary
    assert (summary["test_only_classes"], summary["untested_classes"]) == (["fly"], ["walk"])
    for text in (describe(summary), (tmp_path / "sim/report.html").read_text()):
        assert "counted as errors: fly." in text and "no score covers them: walk." in text
        assert "repeating rows of another split: 2 rows" in text


def test_the_interval_is_over_groups_however_many_nodes_there_are(tmp_path, table):
    table["group"] = table["split"] + (table.index // 75).astype(str)
    table.loc[table.index[(table["group"] == "test0")], "label"] = "sit"
    result, tested = simulate(tmp_path, table, devices=4), table[table["split"] == "test"]
    expected = share_interval(
        Moments.of_samples(hits(result.folder, tested), tested.index.to_numpy() // 75)
    )
    nodes = [{"partition-id": number, "num-partitions": 3} for number in range(3)]
    settings = load_settings(result.folder / "settings.yaml")
    spread = conduct(InProcessGrid(app, nodes), settings, tmp_path / "spread", resume=False)
    release()
    for summary in (result.summary, spread):
        assert (summary["intervals"]["over"], summary["intervals"]["count"]) == ("groups", 4)
        assert summary["intervals"]["accuracy"] == pytest.approx(expected)
    assert spread == json.loads((tmp_path / "spread/summary.json").read_text())


@pytest.mark.parametrize(
    "lie",
    [
        lambda reply: {"moments": reply["moments"] * [1, 1, 3, 1, 1, 1, 1]},
        lambda reply: {"moments": reply["moments"] * [1, 1, -1, 1, 1, 1, 1]},
        lambda reply: {"moments": reply["moments"] * np.nan},
        lambda reply: {"macro_f1": reply["macro_f1"] + 1},
        lambda reply: {"owners": ["c", "a"]},
        lambda reply: {"owners": ["a"]},
        lambda reply: {"owners": [""]},
    ],
)
def test_impossible_scores_and_those_in_anothers_name_do_not_count(tmp_path, lie):
    def meddle(name, request, answer):
        lies = name == "c" and isinstance(request, ScoreModel)
        return changed(answer, **lie(answer.reply)) if lies else answer

    summary = RealFleet(tmp_path, {name: {} for name in "abc"}, meddle).run(**OPTIONS)
    assert [device["test_samples"] for device in summary["devices"]] == [24, 24, 0]
    assert summary["test_samples"] == 48


def test_the_common_split_stands_in_only_for_devices_without_test_rows(tmp_path, table):
    table["device"] = np.array(["a", "b", "c"])[table.index // 100]
    table.loc[(table["device"] == "c") & (table["split"] == "test"), "device"] = None
    summary = simulate(tmp_path, table).summary
    tests = [(device["test"], device["test_samples"]) for device in summary["devices"]]
    assert tests == [("own", 20), ("own", 20), ("common", 60)]
    assert "(on the common test split, for 1 of them)" in describe(summary)


def test_a_device_with_nothing_readable_to_train_on_costs_no_scores(tmp_path, table):
    table["device"] = np.array(["a", "b", "c"])[table.index // 125]
    table.loc[(table["device"] == "c") & (table["split"] != "test"), list(MODALITIES)] = "lost.npy"
    assert simulate(tmp_path, table).summary["test_samples"] == 60

"""The loop's behaviour towards real devices. `test_real_fleet.py` runs them as processes."""

import threading

import numpy as np
import pytest

import fedweave
from client_app.data import local_data
from client_app.learning.training import Trainer
from fedweave_core.errors import RunError, SettingsError
from fedweave_core.protocol.messages.greet import Greet
from fedweave_core.stored.model_file import StoredModel
from tests.toy import RealFleet, changed, final_state, metrics, round_of, write_manifest

pytestmark = pytest.mark.usefixtures("impatient")
THREE = {"a": {}, "b": {}, "c": {}}
FOUR = {**THREE, "d": {}}


def spoil(change):
    """Change what c replies to training requests."""
    return lambda name, request, a: change(a) if name == "c" and getattr(request, "jobs", 0) else a


def with_entries(change):
    def answer(old):
        addends = old.reply["addends"].items()
        return changed(old, addends={n: a | {"entries": change(a["entries"])} for n, a in addends})

    return answer


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (with_entries(lambda entries: entries * np.nan), "wrong shape"),
        (with_entries(lambda entries: entries[1:]), "wrong shape"),
        (lambda a: changed(a, addends={"x": a.reply["addends"]["loss"]}), "not asked for"),
        (lambda a: changed(a, addends=7), "bad addends"),
    ],
)
def test_a_bad_reply_is_dropped_with_its_reason(tmp_path, change, reason):
    summary = RealFleet(tmp_path, THREE, spoil(change)).run(start="random", rounds=6)
    first = metrics(tmp_path / "run")[0]
    assert first["devices"] == 2 and first["dropped"][0]["device"] == "c"
    assert reason in first["dropped"][0]["reason"]
    assert summary["macro_f1"] > 0.8


@pytest.mark.parametrize("strategy", ["fedmac", "fedavg", "msa"])
def test_a_huge_update_is_clipped_on_its_device(tmp_path, strategy, monkeypatch):
    def wild(trainer, jobs, *arguments):
        jobs, rows, losses = train(trainer, jobs, *arguments)
        return jobs, rows + np.float32(1e6 * (jobs[0].device == "c")), losses

    train = Trainer.train
    monkeypatch.setattr(Trainer, "train", wild)
    summary = RealFleet(tmp_path, FOUR).run(start="random", rounds=8, strategy=strategy)
    state = final_state(tmp_path / "run")
    assert max(np.abs(a).max() for name, a in state.items() if "/models/" in name) < 5
    assert summary["macro_f1"] > 0.8 and not any(m["dropped"] for m in metrics(tmp_path / "run"))


def test_a_total_that_is_out_of_bounds_is_discarded(tmp_path):
    def inflate(entries):
        return entries + np.r_[np.full(len(entries) - 2, 2**28), 0, 0].astype(entries.dtype)

    def meddle(name, request, answer):
        return (
            spoil(with_entries(inflate))(name, request, answer)
            if round_of(request) == 2
            else answer
        )

    summary = RealFleet(tmp_path, FOUR, meddle).run(start="random", rounds=6)
    lines = metrics(tmp_path / "run")
    assert [line["devices"] for line in lines] == [4, 0, 4, 4, 4, 4] and summary["macro_f1"] > 0.8
    assert "longer than clipped updates" in str(lines[1]["dropped"])


@pytest.mark.parametrize("strategy", ["fedcor", "autofed"])
def test_single_updates_need_the_secure_sum_switched_off(tmp_path, strategy):
    fleet = RealFleet(tmp_path, THREE)
    with pytest.raises(SettingsError, match="`secure-sum: false`"):
        fleet.run(strategy=strategy)
    assert fleet.kinds() == {Greet}
    assert (
        fleet.run(strategy=strategy, secure_sum=False, start="random", rounds=6)["macro_f1"] > 0.8
    )


def test_the_round_closes_on_a_quorum_and_the_device_returns(tmp_path):
    def meddle(name, request, reply):
        number = round_of(request)
        fleet.offline = {"c"} if number == 3 else set() if number == 4 else fleet.offline
        return None if (name, number) == ("c", 2) else reply

    fleet = RealFleet(tmp_path, THREE, meddle)
    fleet.run(rounds=6)
    lines = metrics(tmp_path / "run")
    assert [line["devices"] for line in lines] == [3, 2, 2, 2, 3, 3]
    assert "no reply within" in lines[1]["dropped"][0]["reason"]


def test_with_no_nodes_the_wait_is_bounded(tmp_path):
    with pytest.raises(RunError, match="Only 0 of 1 nodes joined"):
        RealFleet(tmp_path, {}).run(join_timeout=0.1)


def test_a_device_with_other_features_is_refused_by_name(tmp_path, log):
    fleet = RealFleet(tmp_path, {**THREE, "odd": {"modalities": ["ankle"], "names": ["wrist"]}})
    assert [device["name"] for device in fleet.run()["devices"]] == list(THREE)
    assert "odd cannot take part: its features for 'wrist' differ" in log.text


def test_an_error_on_a_device_tells_the_server_nothing_of_its_data(tmp_path):
    fleet = RealFleet(tmp_path, FOUR)
    (tmp_path / "d.csv").write_text("label,split,wrist\nsecret,secret,1 2 3\n")
    assert len(fleet.run()["devices"]) == 3
    said = [reply for name, _, reply in fleet.traffic if name == "d"]
    assert "DataError" in said[0].failure.reason and "secret" not in str(said)


def test_the_start_waits_for_a_slow_extraction_but_a_resumed_run_does_not(
    tmp_path, monkeypatch, log
):
    extract, go_on = local_data.extract_features, threading.Event()

    def slowly(table, rows, **options):
        assert len(rows) != 125 or go_on.wait(60)
        return extract(table, rows, **options)

    def meddle(name, request, reply):
        if "Waiting for the features of" in log.text or round_of(request) == 3:
            go_on.set()
        return reply

    monkeypatch.setattr(local_data, "extract_features", slowly)
    monkeypatch.setattr("client_app.node.PATIENCE_SECONDS", 0.05)
    fleet = RealFleet(tmp_path, {**THREE, "slow": {"rows": 125, "classes": ["hop"]}}, meddle)
    assert "hop" in fleet.run(rounds=1, join_timeout=1)["classes"]
    go_on.clear()
    log.clear()
    fleet.run(rounds=8, join_timeout=1, resume=True)
    counts = [line["devices"] for line in metrics(tmp_path / "run")]
    assert counts[:3] == [4, 3, 3] and counts[-1] == 4


def test_a_device_that_loses_a_sensor_moves_to_the_right_model(tmp_path):
    def meddle(name, request, reply):
        if (name, round_of(request)) == ("c", 2):
            write_manifest(tmp_path / "c.csv", modalities=["wrist"])
        return reply

    fleet = RealFleet(tmp_path, FOUR | {name: {"modalities": ["wrist"]} for name in "ab"}, meddle)
    fleet.run(strategy="msa", rounds=40)
    jobs = [
        r.jobs["c"] for _, r, _ in fleet.traffic if "c" in getattr(r, "jobs", ()) and r.round > 1
    ]
    assert (jobs[0], jobs[-1]) == ("ankle+chest+wrist", "wrist")


def test_every_device_gets_the_model_also_one_that_was_offline_at_the_end(tmp_path):
    fleet = RealFleet(tmp_path, FOUR)
    fleet.offline = {"d"}
    summary = fleet.run()
    assert (tmp_path / "a" / "model").exists() and not (tmp_path / "d").exists()
    fleet.offline = {"a"}
    assert fleet.run(resume=True) == summary
    predicted = fedweave.load(tmp_path / "d" / "model").predict(tmp_path / "d.csv")
    assert (predicted["prediction"] == predicted["label"]).mean() > 0.9
    assert StoredModel.read(tmp_path / "d" / "model").spec.classes == summary["classes"]


def test_rounds_are_not_spent_without_a_quorum(tmp_path):
    def meddle(name, request, reply):
        if round_of(request) == 3:
            fleet.offline = {"b", "c"}
        return reply

    fleet = RealFleet(tmp_path, THREE, meddle)
    with pytest.raises(RunError, match="Only 1 of 2 nodes"):
        fleet.run(rounds=9, join_timeout=1)


def test_a_label_that_the_classes_lack_is_named_on_its_device_only(tmp_path, log):
    fleet = RealFleet(tmp_path, THREE)
    with pytest.raises(RunError, match="is not in the setting 'classes'") as caught:
        fleet.run(classes=["run", "sit", "strolling"], join_timeout=0.5)
    assert "The label 'walk'" in log.text and "walk" not in str(caught.value)

"""The loop's behaviour towards real devices. `test_real_fleet.py` runs them as processes."""

import threading

import numpy as np
import pytest

import fedweave
from client_app.data import local_data
from fedweave_core.errors import RunError
from fedweave_core.protocol.messages.statistics import SumStatistics
from fedweave_core.protocol.messages.train import Train
from fedweave_core.stored.model_file import StoredModel
from tests.toy import RealFleet, changed, final_state, metrics, round_of, write_manifest

pytestmark = pytest.mark.usefixtures("impatient")
THREE = {"a": {}, "b": {}, "c": {}}
FOUR = {**THREE, "d": {}}


def spoil(victim, change):
    """Change what `victim` replies to training requests."""

    def meddle(name, request, reply):
        training = name == victim and isinstance(request, Train) and request.jobs
        return change(reply) if training else reply

    return meddle


def with_weights(change):
    return lambda r: changed(r, weights=change(r.reply["weights"]))


def with_samples(count):
    return lambda r: changed(r, samples=[count])


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (with_weights(lambda w: w * np.nan), "NaN"),
        (with_weights(lambda w: w[:, 1:]), "wrong shape"),
        (with_samples(0), "sample count, 0.0, is impossible"),
        (with_samples(-1), "impossible"),
        (with_samples(10**9), "impossible"),
        (lambda r: changed(r, round=99), "another round"),
        (lambda r: changed(r, devices=7), "bad devices"),
    ],
)
def test_a_bad_reply_is_dropped_with_its_reason(tmp_path, change, reason):
    summary = RealFleet(tmp_path, THREE, spoil("c", change)).run(start="random", rounds=6)
    first = metrics(tmp_path / "run")[0]
    assert first["devices"] == 2 and first["dropped"][0]["device"] == "c"
    assert reason in first["dropped"][0]["reason"]
    assert summary["macro_f1"] > 0.8


@pytest.mark.parametrize("strategy", ["fedmac", "fedavg", "msa"])
def test_a_huge_update_with_an_inflated_count_does_not_take_over(tmp_path, strategy):
    def attack(reply):
        return with_samples(10**7)(with_weights(lambda w: w + np.float32(1e6))(reply))

    summary = RealFleet(tmp_path, FOUR, spoil("c", attack)).run(
        start="random", rounds=8, strategy=strategy
    )
    state = final_state(tmp_path / "run")
    assert max(np.abs(a).max() for name, a in state.items() if "/models/" in name) < 5
    assert summary["macro_f1"] > 0.8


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


def test_a_slow_extraction_does_not_block_the_run(tmp_path, monkeypatch):
    extract, go_on = local_data.extract_features, threading.Event()

    def slowly(table, rows, **options):
        if len(rows) == 125:
            assert go_on.wait(60)
        return extract(table, rows, **options)

    def meddle(name, request, reply):
        if round_of(request) == 3:
            go_on.set()
        return reply

    monkeypatch.setattr(local_data, "extract_features", slowly)
    monkeypatch.setattr("client_app.node.PATIENCE_SECONDS", 0.3)
    monkeypatch.setattr("server_app.nodes.fleet.PREPARATION_GRACE_SECONDS", 0.1)
    devices = {"a": {"modalities": ["wrist"]}, "slow": {"rows": 125}}
    summary = RealFleet(tmp_path, devices, meddle).run(rounds=8)
    counts = [line["devices"] for line in metrics(tmp_path / "run")]
    assert counts[:3] == [1, 1, 1] and counts[-1] == 2
    assert "ankle" in summary["by_modalities"]  # declared before its extraction had ended


def test_a_device_that_loses_a_sensor_moves_to_the_right_model(tmp_path):
    def meddle(name, request, reply):
        if (name, round_of(request)) == ("c", 2):
            write_manifest(tmp_path / "c.csv", modalities=["wrist"])
        return reply

    fleet = RealFleet(tmp_path, {**THREE, "a": {"modalities": ["wrist"]}}, meddle)
    fleet.run(strategy="msa", rounds=40)
    jobs = [r.jobs for name, r, _ in fleet.traffic if name == "c" and round_of(r) and r.jobs]
    assert (jobs[1], jobs[-1]) == ({"c": "ankle+chest+wrist"}, {"c": "wrist"})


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


def test_a_label_that_the_classes_lack_is_not_dropped_silently(tmp_path):
    with pytest.raises(RunError, match="a: the label 'walk' is not in the setting 'classes'"):
        RealFleet(tmp_path, THREE).run(classes=["run", "sit", "walking"], join_timeout=0.5)


def test_a_crash_between_the_sum_and_round_one_keeps_the_sums_meaning(tmp_path):
    def crash(name, request, reply):
        if isinstance(request, Train):
            raise KeyboardInterrupt
        return reply

    two = {"classes": ["sit", "walk"]}
    fleet = RealFleet(tmp_path, {"a": two, "b": two, "c": two, "d": {}}, crash)
    fleet.offline = {"d"}
    with pytest.raises(KeyboardInterrupt):
        fleet.run()
    fleet.offline, fleet.meddle, fleet.traffic = set(), lambda name, request, reply: reply, []
    assert fleet.run(resume=True)["start_val_macro_f1"] > 0.9
    assert SumStatistics not in fleet.kinds()

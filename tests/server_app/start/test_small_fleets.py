"""Every class and sensor is in the start, however few devices hold it."""

import numpy as np
import pandas as pd
import pytest

import fedweave
from fedweave_core.errors import DataError
from fedweave_core.protocol.messages.solve import SolveAlone
from fedweave_core.protocol.messages.statistics import SumStatistics
from fedweave_core.protocol.messages.train import Train
from fedweave_core.protocol.messages.trial import Trial
from fedweave_core.stored.model_file import StoredModel
from server_app.scores.printed import describe
from tests.toy import GONE, MODALITIES, RealFleet, honest, round_of, write_manifest

pytestmark = pytest.mark.usefixtures("impatient")
THREE = {"a": {}, "b": {}, "c": {}}


def edit(path, change):
    change(pd.read_csv(path, dtype=str)).to_csv(path, index=False)


def test_each_class_may_be_on_one_device(tmp_path):
    devices = {name: {"classes": [name]} for name in ("run", "sit", "walk")}
    summary = RealFleet(tmp_path, devices).run(rounds=0)
    assert summary["start"] == "closed-form" and summary["macro_f1"] > 0.95
    assert np.sum(summary["confusion"], axis=1).tolist() == [24, 24, 24]


def test_two_devices_get_a_closed_form_start(tmp_path):
    fleet = RealFleet(tmp_path, {"a": {"classes": ["run", "sit"]}, "b": {"classes": ["walk"]}})
    assert fleet.run(rounds=0)["macro_f1"] > 0.95 and fleet.statistics().summed == {"a", "b"}


def test_a_fleet_of_one_sends_just_the_classifier(tmp_path):
    fleet = RealFleet(tmp_path, {"a": {}})
    summary = fleet.run(rounds=None)
    assert (summary["start"], summary["rounds"]) == ("closed-form", 0)
    assert summary["macro_f1"] > 0.9
    assert SolveAlone in fleet.kinds() and not {SumStatistics, Trial} & fleet.kinds()
    assert not StoredModel.read(tmp_path / "run").start.centre.any()


def test_one_device_of_several_is_not_taken_for_a_fleet_of_one(tmp_path):
    fleet = RealFleet(tmp_path, THREE)
    fleet.run(rounds=1, start="random")
    fleet.offline, fleet.traffic = {"b", "c"}, []
    with pytest.raises(fedweave.FedweaveError, match="Only 1 of 2 nodes"):
        fleet.run(rounds=2, start="random", resume=True, join_timeout=0.3)
    assert Train not in fleet.kinds()


def test_devices_with_no_sensor_in_common(tmp_path):
    summary = RealFleet(tmp_path, {name: {"modalities": [name]} for name in MODALITIES}).run()
    assert StoredModel.read(tmp_path / "run").start.covered.all() and summary["accuracy"] > 0.8


@pytest.mark.parametrize(("train", "test", "kept"), [(4, 0, False), (2, 8, False), (3, 2, True)])
def test_a_class_needs_five_samples_in_the_whole_fleet(tmp_path, train, test, kept):
    fleet = RealFleet(tmp_path, THREE)
    rare = pd.read_csv(write_manifest(tmp_path / "rare.csv", classes=["fall"]))
    for name, rows in (("a", rare[:1]), ("b", rare[5::5][: train - 1]), ("c", rare[4::5][:test])):
        edit(tmp_path / f"{name}.csv", lambda table, rows=rows: pd.concat([table, rows]))
    summary = fleet.run(rounds=0)
    assert ("fall" in summary["classes"]) == kept
    assert summary["left_out_classes"] == ([] if kept else ["fall"])
    assert summary["test_samples"] == 72 + test
    assert summary["accuracy"] == pytest.approx(1 if kept else 72 / (72 + test), abs=0.02)
    for text in (describe(summary), (tmp_path / "run/report.html").read_text()):
        assert ("in the whole fleet, or none: fall" in text) != kept


def test_too_few_samples_of_every_class_name_the_remedy(train, tmp_path):
    tiny = {"data": write_manifest(tmp_path / "tiny.csv", rows=12), "devices": 2}
    with pytest.raises(DataError, match="`secure-sum: false`"):
        train(**tiny)
    assert len(train(**tiny, secure_sum=False).summary["classes"]) == 3


def test_labels_match_across_devices_as_within_a_manifest(tmp_path):
    fleet = RealFleet(tmp_path, THREE)
    spellings = {
        "b": ("1.0", "SIT", "walk  on"),
        "a": ("1", "Sit", "walk on"),
        "c": ("1", "sit", "Walk On"),
    }
    for name, own in spellings.items():
        names = dict(zip(("run", "sit", "walk"), own, strict=True))
        edit(tmp_path / f"{name}.csv", lambda table, names=names: table.replace(names))
    summary = fleet.run(rounds=0)
    assert summary["classes"] == ["1", "SIT", "Walk On"] and summary["macro_f1"] > 0.95


@pytest.mark.parametrize("fleet_size", [1, 3])
def test_one_wild_row_is_clipped_and_named_on_its_device(tmp_path, log, fleet_size):
    def spoil(table):
        table.loc[5, "chest"] = "4294967295 " * 4
        return table

    devices = {name: {"modalities": ["chest"], "rows": 600} for name in "abc"[:fleet_size]}
    clean = RealFleet(tmp_path / "clean", devices).run()
    assert "far outside" not in log.text
    fleet = RealFleet(tmp_path / "wild", devices)
    edit(tmp_path / "wild/a.csv", spoil)
    assert fleet.run()["macro_f1"] > clean["macro_f1"] - 0.02 > 0.7
    assert "'chest' has values far outside all others in sample 6." in log.text


def test_a_third_of_a_devices_rows_may_be_faults(tmp_path):
    fleet = RealFleet(tmp_path, {**THREE, "d": {"rows": 25}})
    edit(tmp_path / "d.csv", lambda t: t.assign(ankle=["4294967295 " * 9] * 7 + [*t.ankle[7:]]))
    assert fleet.run(rounds=0)["by_modalities"]["ankle"]["macro_f1"] > 0.9


def test_a_rare_event_is_no_fault(train, tmp_path, log):
    falls, noise = np.arange(1200) % 17 == 0, np.random.default_rng(0).normal(size=(1200, 2))
    cells = [f"{x} {y} {9e6 * fall}" for (x, y), fall in zip(noise, falls, strict=True)]
    pd.DataFrame({"label": falls, "wrist": cells}).to_csv(tmp_path / "falls.csv", index=False)
    options = {"data": tmp_path / "falls.csv", "modalities": {"wrist": "vector"}}
    assert train(partition="iid", rounds=0, **options).summary["macro_f1"] == 1
    assert "far outside" not in log.text


def test_a_sensor_is_solved_by_the_owner_that_is_left(tmp_path):
    def meddle(name, request, answer):
        gone = name == "a" and isinstance(request, SumStatistics)
        fleet.offline |= {"a"} if gone else set()
        return GONE if gone else answer

    wrist = {"modalities": ["wrist"]}
    fleet = RealFleet(tmp_path, {"a": {}, "b": {}, "c": wrist, "d": wrist}, meddle)
    assert fleet.run(rounds=0)["by_modalities"]["ankle"]["macro_f1"] > 0.9


def test_a_round_without_an_update_does_not_cost_the_start(tmp_path):
    def meddle(name, request, answer):
        return GONE if (name, round_of(request)) == ("b", 1) else answer

    assert RealFleet(tmp_path, {"a": {}, "b": {}}, meddle).run(rounds=1)["macro_f1"] > 0.9


def test_a_wild_row_on_a_tiny_device_does_no_harm(tmp_path):
    fleet = RealFleet(tmp_path, {**THREE, "tiny": {"rows": 1}})
    edit(tmp_path / "tiny.csv", lambda t: t.assign(ankle="4294967295 " * 9))
    assert fleet.run(rounds=0)["by_modalities"]["ankle"]["macro_f1"] > 0.9


def test_a_device_that_fails_once_is_still_in_the_start(tmp_path):
    failed = set()

    def meddle(name, request, answer):
        first = name == "d" and type(request) not in failed and hasattr(request, "terms")
        failed.update([type(request)] * first)
        return GONE if first else answer

    fleet = RealFleet(tmp_path, {**THREE, "d": {"classes": ["hop"]}}, meddle)
    assert "hop" in fleet.run(rounds=0)["classes"] and fleet.statistics().summed == set("abcd")


def test_late_joiners_are_summed_only_in_twos_and_never_twice(tmp_path):
    def meddle(name, request, answer):
        fleet.offline = {2: {"e"}, 4: set()}.get(round_of(request), fleet.offline)
        rounds.append(max(round_of(request) or 0, rounds[-1]))
        if isinstance(request, SumStatistics):
            summed_after.setdefault(name, set()).add(rounds[-1])
        return answer

    rounds, summed_after = [0], {}
    fleet = RealFleet(tmp_path, {name: {} for name in "abcde"}, meddle)
    fleet.offline = set("de")
    fleet.run(rounds=6)
    fleet.run(rounds=8, resume=True)
    assert summed_after == {name: {0 if name in "abc" else 4} for name in "abcde"}
    assert len(fleet.statistics().sums) == 2


def test_a_late_sum_outlasts_a_crash(tmp_path):
    def crash(name, request, answer):
        if isinstance(request, Trial):
            raise KeyboardInterrupt
        return answer

    two, hop = {"classes": ["run", "sit"]}, {"classes": ["hop"]}
    fleet = RealFleet(tmp_path, {"a": two, "b": two, "c": hop, "d": hop})
    options = {"classes": ["run", "sit", "hop"], "learning_rate": 1e-9}
    fleet.offline = set("cd")
    fleet.run(rounds=1, **options)
    fleet.offline, fleet.meddle = set(), crash
    with pytest.raises(KeyboardInterrupt):
        fleet.run(rounds=2, resume=True, **options)
    fleet.meddle, fleet.traffic = honest, []
    assert fleet.run(rounds=2, resume=True, **options)["macro_f1"] > 0.95
    assert SumStatistics not in fleet.kinds()


def test_a_crash_before_the_start_is_chosen_keeps_the_sums_and_their_meaning(tmp_path):
    def crash(name, request, answer):
        if isinstance(request, Trial):
            raise KeyboardInterrupt
        return answer

    two = {"classes": ["sit", "walk"]}
    fleet = RealFleet(tmp_path, {"a": two, "b": two, "c": two, "d": {}}, crash)
    fleet.offline = {"d"}
    with pytest.raises(KeyboardInterrupt):
        fleet.run()
    fleet.offline, fleet.meddle, fleet.traffic = set(), honest, []
    summary = fleet.run(resume=True)
    assert summary["start_val_macro_f1"] > 0.9 and summary["unscored_test_samples"] == 8
    assert SumStatistics not in fleet.kinds()

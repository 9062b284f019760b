"""A new version reaches the devices only if it is no worse than the current one."""

from datetime import UTC, datetime
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest

import fedweave
from fedweave.deployment.runs import read_summary
from fedweave.deployment.versions.gate import contest_of, objection
from fedweave.deployment.versions.history import Contest, Version
from fedweave_core.protocol.messages.compare import Result
from fedweave_core.protocol.messages.deliver import Deliver
from fedweave_core.protocol.split_choice import Offer, OfferedGroup
from fedweave_core.readers.splits.fair_share import choose
from server_app.run_folder import RunFolder
from server_app.upkeep.comparison import Comparison
from tests.operated import OperatedFleet, append, recordings, shuffle_labels


def version(number, accuracy=0.9, classes=("run", "sit"), contributors="ab"):
    return Version(
        **{"number": number, "sha256": "", "time": datetime.now(UTC), "run": "", "cause": ""},
        **{"contributors": list(contributors), "classes": classes, "sensors": ["wrist"]},
        **{"left_out_classes": [], "test_samples": 0, "accuracy": accuracy, "macro_f1": None},
    )


def contest(old, new, samples, rows=None):
    current, candidate = (Result(samples=samples, accuracy=s, macro_f1=s) for s in (old, new))
    return Contest(against=1, current=current, candidate=candidate, rows=rows or samples)


@pytest.mark.parametrize(
    ("old", "new", "samples", "reason"),
    [
        (0.9, 0.881, 225, ""),  # the standard error is 0.02
        (0.9, 0.879, 225, "Its mean device F1 is 0.88 where version 1 has 0.90, on the same 225"),
        (0.9, 0.891, 90_000, ""),
        (0.9, 0.889, 90_000, "Its mean device F1"),
        (0.9, 0.86, 9, "Its mean device F1"),
        (0.6, 0.71, 900, ""),
        (0.6, 0.69, 900, "has fallen from 0.90 to 0.60"),
        (0.81, 0.81, 900, ""),
        (0, 0, 0, "No device could score it"),
    ],
)
def test_the_rule(old, new, samples, reason):
    found = objection(version(2), version(1), contest(old, new, samples), {"a", "b"})
    assert reason in found if reason else not found


def test_the_windows_of_a_few_recordings_are_weak_evidence():
    assert objection(version(2), version(1), contest(0.9, 0.875, 900), {"a", "b"})
    assert not objection(version(2), version(1), contest(0.9, 0.875, 900, rows=14), {"a", "b"})


def test_a_class_may_go_with_its_data_but_not_with_an_absent_device():
    candidate, equal = version(2, classes=["run"], contributors="a"), contest(0.9, 0.9, 100)
    assert "without b, and lacks sit" in objection(candidate, version(1), equal, {"a", "b"})
    assert not objection(candidate, version(1), equal, {"a"})


def test_devices_count_by_their_samples():
    devices = [
        {"name": "a", "current": {"samples": 30, "accuracy": 1, "macro_f1": 0.8}},
        {"name": "b", "current": {"samples": 10, "accuracy": 0.6, "macro_f1": 0.4}},
    ]
    pooled = Comparison(current_sha256="", candidate_sha256="", devices=devices).pooled("current")
    assert dict(pooled) == pytest.approx({"samples": 40, "accuracy": 0.9, "macro_f1": 0.7})


@pytest.mark.parametrize(
    ("accuracies", "samples", "held"),
    [
        ([0.7, 0.9], 20, True),
        ([0.7, 0.9, 0.9], 20, False),
        ([0.81], 100, False),
        ([0.7], 10, False),
    ],
)
def test_half_the_devices_must_not_lose_much(accuracies, samples, held):
    old = {"samples": samples, "accuracy": 0.9, "macro_f1": 0.9}
    devices = [
        {"name": "a", "current": old, "candidate": old | {"accuracy": a}} for a in accuracies
    ]
    comparison = Comparison(
        current_sha256="", candidate_sha256="", devices=[*devices, {"name": "z"}]
    )
    assert (
        bool(objection(version(2), version(1), contest_of(comparison, version(1)), set())) == held
    )


def test_a_large_device_with_other_labels_does_not_outvote_the_rest(operated):
    rows = recordings("d", 400).replace({"run": "sit", "sit": "run"})
    rows.to_csv(operated.manifest("d"), index=False)
    operated.add("d")
    assert "its accuracy is over 10 points below" in operated.refresh().held_back
    assert operated.held() == [1, 1, 1]


def with_given_splits(fleet):
    for name in "abc":
        rows = recordings(name)
        rows["split"] = ["train", "train", "train", "val", "test"] * 18
        rows.to_csv(fleet.manifest(name), index=False)
    fleet.settle()


def test_a_worse_model_touches_no_device_until_it_is_promoted(tmp_path, impatient):
    with_given_splits(fleet := OperatedFleet(tmp_path))
    personal = (tmp_path / "a/model/personal.safetensors").read_bytes()
    for name in "abc":
        rows = pd.read_csv(fleet.manifest(name))
        rows.loc[rows["split"] != "test", "label"] = rows["label"].replace(
            {"run": "sit", "sit": "run"}
        )
        rows.to_csv(fleet.manifest(name), index=False)
    fleet.grid.traffic.clear()
    candidate = fleet.refresh()
    assert "on the same 54 test samples" in candidate.held_back
    assert candidate.contest.candidate.accuracy < 0.4 and candidate.contest.current.accuracy > 0.9
    assert fleet.held() == [1, 1, 1] and Deliver not in fleet.grid.kinds()
    assert (tmp_path / "a/model/personal.safetensors").read_bytes() == personal
    assert "Held back: Its mean device F1" in fleet.deploy("models")

    assert (
        fleet.wait(days=30) and fleet.history.last_number == 2
    )  # the same data is not tried again
    assert "Version 2 is now" in fleet.deploy("promote")
    fleet.settle()
    assert fleet.held() == [2, 2, 2] and fedweave.load(tmp_path / "a/model").personal


@pytest.mark.parametrize("names", ["a", "abc"])
def test_labels_that_are_wrong_in_the_test_rows_too_are_held_back(operated, names):
    for name in names:
        shuffle_labels(operated.manifest(name))
    assert operated.refresh().held_back and operated.held() == [1, 1, 1]


def test_labels_that_have_all_been_corrected_pass(operated):
    for name in "abc":
        rows = pd.read_csv(operated.manifest(name)).replace({"run": "sit", "sit": "run"})
        rows.to_csv(operated.manifest(name), index=False)
    assert not operated.refresh().held_back and operated.held() == [2, 2, 2]


def test_rows_that_the_current_version_learned_from_do_not_count(tmp_path, impatient):
    with_given_splits(fleet := OperatedFleet(tmp_path))
    rows = pd.read_csv(fleet.manifest("a"))
    rows.loc[:19, "split"] = "test"
    rows.to_csv(fleet.manifest("a"), index=False)
    append(fleet.manifest("b"), recordings("more", 6).assign(split="test"))
    candidate = fleet.refresh()
    assert candidate.test_samples == 54 + 16 + 6
    assert candidate.contest.current.samples == candidate.contest.candidate.samples == 54 + 6


def test_nor_do_new_rows_of_a_person_that_it_learned_from(tmp_path, impatient):
    fleet = OperatedFleet(tmp_path)
    for name in "abc":
        rows = recordings(name).assign(split=np.repeat(["train", "train", "test"], 30))
        rows.assign(group=rows.index // 30).to_csv(fleet.manifest(name), index=False)
    fleet.settle()
    append(fleet.manifest("a"), recordings("more", 9).assign(group=0))
    rows = pd.read_csv(fleet.manifest("a"))
    rows.loc[rows["group"] == 0, "split"] = "test"
    rows.to_csv(fleet.manifest("a"), index=False)
    candidate = fleet.refresh()
    assert (candidate.test_samples, candidate.contest.current.samples) == (90 + 39, 90)


def test_earlier_test_groups_come_before_larger_ones():
    def offers(names, rows):
        group = OfferedGroup(rows=rows, columns=[1], spare=True)
        return dict.fromkeys(
            names, Offer(given=[], columns=[1], groups=dict.fromkeys("0123", group))
        )

    def tested(choice):
        return {(d, g) for d, own in choice.groups.items() for g in own if own[g] == "test"}

    earlier, grown = choose(offers("abc", 30)), offers("abc", 30) | offers("de", 90)
    assert tested(earlier) <= tested(choose(grown, earlier))
    assert not tested(earlier) <= tested(choose(grown))


def test_the_same_people_go_on_testing_when_a_device_joins(tmp_path, impatient):
    fleet = OperatedFleet(tmp_path, spare="defg")
    for name in "abcdefg":
        rows = recordings(name, 90 if name in "abc" else 120)
        rows.assign(group=[f"{name}{row // 30}" for row in rows.index]).to_csv(
            fleet.manifest(name), index=False
        )
    fleet.settle()
    for name in "defg":
        fleet.add(name)
    with patch("server_app.nodes.fleet.choose", wraps=choose) as choosing:
        assert fleet.refresh().number == 2
    assert choosing.call_args.args[1] == RunFolder(fleet.folder / "versions/1").read_split()
    first, second = (
        {
            d["name"]: d["test_samples"]
            for d in read_summary(fleet.folder / f"versions/{n}")["devices"]
        }
        for n in (1, 2)
    )
    assert all(second[name] >= count for name, count in first.items())
    old_people = fleet.history.versions[0].test_samples
    assert fleet.history.versions[1].contest.current.samples >= old_people


def test_an_edited_experiment_is_compared_although_its_features_differ(tmp_path, impatient):
    fleet = OperatedFleet(tmp_path)
    for name in "abc":
        rows = recordings(name, sensors=["wrist", "ankle"])
        rows["ankle"] = rows["ankle"].sample(frac=1, random_state=0).to_numpy()
        rows.to_csv(fleet.manifest(name), index=False)
    fleet.restart(modalities={"wrist": "vector"})
    fleet.settle()
    fleet.restart(modalities={"ankle": "vector"})
    fleet.settle()
    useless = fleet.history.versions[-1]
    assert useless.cause == "an edited experiment" and "Its mean device F1" in useless.held_back
    assert useless.contest.current.samples == useless.test_samples
    assert fleet.held() == [1, 1, 1]

    fleet.deploy("promote")
    fleet.settle()
    fleet.restart(modalities={"wrist": "vector"})  # going back does reach the devices
    fleet.settle()
    assert fleet.held() == [3, 3, 3] and fleet.history.current.sensors == ["wrist"]

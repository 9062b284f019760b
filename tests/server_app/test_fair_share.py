"""Real devices hold out what a simulation of the same rows does, and stay with that choice."""

import json

import pandas as pd
import pytest

import fedweave
from fedweave_core.errors import RunError
from fedweave_core.experiment import load_settings
from fedweave_core.protocol.messages.greet import Greet
from fedweave_core.protocol.messages.statistics import SumStatistics
from fedweave_core.readers import read_samples
from fedweave_core.stored.run_layout import SPLIT
from server_app.run_folder import RunFolder
from server_app.scores.printed import describe
from tests.toy import MODALITIES, WIDTHS, RealFleet, honest, round_of

pytestmark = pytest.mark.usefixtures("impatient")
CLINICS = {"a": 2, "b": 2, "c": 2, "d": 1}
PHONES = dict.fromkeys("abcdefghij", 1)


def fleet_of(folder, people):
    """Devices with so many groups each, and no `split`. Returns the fleet, and all its rows."""
    fleet, tables = RealFleet(folder, {name: {"rows": 30 * n} for name, n in people.items()}), []
    for name in people:
        table = pd.read_csv(folder / f"{name}.csv").drop(columns="split")
        table["group"] = [f"patient {name}{row // 30}" for row in range(len(table))]
        table.to_csv(folder / f"{name}.csv", index=False)
        tables.append(table.assign(device=name))
    pd.concat(tables).to_csv(folder / "all.csv", index=False)
    return fleet, folder / "all.csv"


def declared_rows(fleet):
    """By device, its newest count of samples for each split."""
    devices = {n: a.declaration.devices[0] for n, _, a in fleet.traffic if a.declaration}
    return {
        name: {split: sum(rows.values()) for split, rows in device.rows.items()}
        for name, device in devices.items()
    }


@pytest.mark.parametrize("people", [CLINICS, PHONES], ids=["clinics", "phones"])
def test_real_devices_split_and_score_as_the_simulation_does(tmp_path, people):
    fleet, rows = fleet_of(tmp_path, people)
    real = fleet.run(rounds=1)
    simulated = fedweave.run(data=rows, modalities=MODALITIES, rounds=1, out=tmp_path / "sim")
    assert real["confusion"] == simulated.summary["confusion"] and real["test_samples"] == 60
    assert real["val_macro_f1"] == pytest.approx(simulated.summary["val_macro_f1"])

    choice = RunFolder(tmp_path / "run").read_split()
    whole = read_samples(load_settings(None, {"data": rows, "modalities": MODALITIES}))
    for name in people:
        settings = load_settings(None, {"data": tmp_path / f"{name}.csv", "modalities": MODALITIES})
        own = read_samples(settings, own_device=True, instruction=choice.for_device(name))
        pairs = zip(whole.splits, whole.devices, strict=True)
        assert own.splits == [split for split, device in pairs if device == name]
        assert fedweave.load(tmp_path / name / "model").classes == real["classes"]
    assert [device["name"] for device in real["devices"]] == list(people)
    idle = [device["name"] for device in real["devices"] if not device["samples"]]
    assert len(idle) == (4 if people is PHONES else 0)
    assert not any(b"patient" in answer.to_bytes() for _, _, answer in fleet.traffic)


def test_only_devices_that_give_up_a_group_are_greeted_again(tmp_path):
    fleet, _ = fleet_of(tmp_path, CLINICS)
    fleet.run(rounds=0)
    greeted = [name for name, request, _ in fleet.traffic if isinstance(request, Greet)]
    testing = {name for name, rows in declared_rows(fleet).items() if "test" in rows}
    assert len(testing) == 2
    assert {name: greeted.count(name) for name in CLINICS} == {
        name: 1 + (name in testing) for name in CLINICS
    }


def test_resuming_with_a_late_joiner_and_more_rows_moves_no_group(tmp_path):
    fleet, _ = fleet_of(tmp_path, CLINICS | {"e": 3})
    fleet.offline = {"e"}
    fleet.run(rounds=1)
    before, stored = declared_rows(fleet), (tmp_path / "run" / SPLIT).read_text()

    fleet.offline, table = set(), pd.read_csv(tmp_path / "d.csv")
    newcomer = pd.read_csv(tmp_path / "e.csv")[:30].assign(group="patient d1")
    pd.concat([table, newcomer])[["label", "group", *WIDTHS]].to_csv(
        tmp_path / "d.csv", index=False
    )
    assert fleet.run(resume=True, rounds=2)["test_samples"] == 60
    after = declared_rows(fleet)
    assert all(after[name] == before[name] for name in "abc")
    assert "test" not in after["d"] | after["e"] and sum(after["d"].values()) == 60
    assert (tmp_path / "run" / SPLIT).read_text() == stored


def test_a_device_holds_out_no_test_where_another_names_one(tmp_path):
    fleet, _ = fleet_of(tmp_path, dict.fromkeys("abc", 2))
    for name in "abc":
        table = pd.read_csv(tmp_path / f"{name}.csv").drop(columns="group")
        table["split"] = ["test" if name == "a" and row < 9 else "train" for row in range(60)]
        table.to_csv(tmp_path / f"{name}.csv", index=False)
    assert fleet.run(rounds=0)["test_samples"] == 9


def test_a_damaged_choice_is_named(tmp_path):
    fleet, _ = fleet_of(tmp_path, {"a": 2, "b": 2})
    fleet.run(rounds=0)
    (tmp_path / "run" / SPLIT).write_text(json.dumps({"groups": 3}))
    with pytest.raises(RunError, match=r"split\.json is damaged"):
        fleet.run(resume=True, rounds=1)


def test_a_crash_in_the_sum_of_validation_samples_does_not_lose_them(tmp_path):
    def crash(name, request, answer):
        if isinstance(request, SumStatistics) and request.plan.split == "val":
            raise KeyboardInterrupt
        return answer

    fleet, _ = fleet_of(tmp_path, CLINICS)
    fleet.meddle = crash
    with pytest.raises(KeyboardInterrupt):
        fleet.run(rounds=0)
    fleet.meddle = honest
    fleet.run(rounds=0, resume=True)
    assert [plan.split for plan, _ in fleet.statistics().sums] == ["train", "val"]


@pytest.mark.parametrize("leaving", [1, 2])
def test_devices_that_only_test_do_not_go_missing_in_silence(tmp_path, leaving):
    def leave(name, request, answer):
        if round_of(request):
            testers = sorted(n for n, rows in declared_rows(fleet).items() if "test" in rows)
            fleet.offline = set(testers[:leaving])
        return answer

    fleet, _ = fleet_of(tmp_path, PHONES)
    fleet.meddle = leave
    if leaving == 1:
        summary = fleet.run(rounds=1)
        assert summary["absent_testers"] == [*fleet.offline] and summary["test_samples"] == 30
        assert "as they sent no scores" in describe(summary)
        return
    with pytest.raises(RunError, match="No device with test samples sent its scores"):
        fleet.run(rounds=1)
    fleet.meddle, fleet.offline = honest, set()
    assert fleet.run(rounds=1, resume=True)["test_samples"] == 60


def test_a_device_may_only_test(tmp_path):
    fleet, rows = fleet_of(tmp_path, CLINICS)
    table = pd.read_csv(rows)
    table["split"] = table["device"].map(lambda name: "test" if name == "d" else "train")
    table.to_csv(rows, index=False)
    table.query("device == 'd'").to_csv(tmp_path / "d.csv", index=False)
    real = fleet.run(rounds=1)
    simulated = fedweave.run(data=rows, modalities=MODALITIES, rounds=1, out=tmp_path / "sim")
    assert real["test_samples"] == simulated.summary["test_samples"] == 30
    assert real["macro_f1"] == pytest.approx(simulated.summary["macro_f1"])


def test_a_simulation_counts_a_person_on_several_devices_once(tmp_path):
    table = pd.read_csv(fleet_of(tmp_path, dict.fromkeys("abc", 5))[1])
    table["group"] = table["group"].str[-1]
    table.to_csv(tmp_path / "all.csv", index=False)
    run = fedweave.run(
        data=tmp_path / "all.csv", modalities=MODALITIES, rounds=0, out=tmp_path / "s"
    )
    assert (run.summary["test_samples"], run.summary["intervals"]["count"]) == (90, 1)
    assert run.summary["intervals"]["accuracy"] is None and not run.summary["dealt_devices"]


def test_made_up_devices_are_called_so(train):
    assert "On made-up devices" in describe(train(rounds=0).summary)

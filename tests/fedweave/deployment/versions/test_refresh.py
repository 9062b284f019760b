"""When a fleet makes a new version, and what goes into it."""

import numpy as np
import pandas as pd
import pytest

import fedweave
from client_app.data import extraction
from client_app.learning.veil import RowWeights
from client_app.workbench import Workbench
from fedweave.deployment.runs import read_summary
from fedweave.deployment.versions import store
from fedweave_core.protocol.messages.census import Census
from fedweave_core.protocol.messages.changes import CountChanges
from fedweave_core.protocol.messages.score import ScoreModel
from fedweave_core.protocol.messages.solve import SolveAlone, Solved
from fedweave_core.protocol.messages.statistics import SumStatistics
from fedweave_core.protocol.messages.train import TALLIES, Train
from fedweave_core.protocol.messages.trial import Trial
from server_app.checkpoints import Checkpoints
from tests.noisy import PRIVATE
from tests.operated import CLASSES, OperatedFleet, append, recordings
from tests.toy import honest


def test_the_first_version_is_on_every_device_with_a_personal_model(operated):
    (version,) = operated.history.versions
    assert (version.contributors, version.classes) == (["a", "b", "c"], list(CLASSES))
    assert version.macro_f1 > 0.9 and operated.held() == [1, 1, 1]
    assert fedweave.load(operated.root / "a/model").personal
    assert fedweave.load(operated.folder / "versions/current").classes == version.classes


def test_nothing_trains_while_nothing_changes(operated):
    assert operated.wait(days=30) == "Every device has the model."
    assert operated.history.last_number == 1
    assert [device["changed_samples"] for device in operated.status["devices"]] == [0, 0, 0]


def add_rows(fleet):
    append(fleet.manifest("a"), recordings("more", 21))


def delete_rows(fleet):
    pd.read_csv(fleet.manifest("a"))[21:].to_csv(fleet.manifest("a"), index=False)


def relabel_rows(fleet):
    rows = pd.read_csv(fleet.manifest("a"))
    rows.loc[rows.index[rows["label"] == "run"][:21], "label"] = "walk"
    rows.to_csv(fleet.manifest("a"), index=False)


def add_class(fleet):
    append(fleet.manifest("b"), recordings("jump", 10, ["jump"]))


def add_sensor(fleet):
    append(fleet.manifest("b"), recordings("ankle", 12, sensors=["wrist", "ankle"]))


def add_device(fleet):
    fleet.add("d")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (add_rows, "21 changed samples"),
        (delete_rows, "21 changed samples"),
        (relabel_rows, "21 changed samples"),
        (add_class, "a new class or sensor"),
        (add_sensor, "a new class or sensor"),
        (add_device, "data from d"),
    ],
)
def test_each_kind_of_change_brings_a_version_but_at_most_daily(operated, change, cause):
    change(operated)
    operated.wait(hours=23)
    assert operated.history.last_number == 1
    operated.wait(hours=2)
    first, second = operated.history.versions
    assert second.cause == cause
    assert ("jump" in second.classes) == (change is add_class)
    assert ("ankle" in second.sensors) == (change is add_sensor)
    assert ("d" in second.contributors) == (change is add_device)
    if change is not relabel_rows:
        assert operated.held() == [2, 2, 2] and first.sha256 != second.sha256
        assert fedweave.load(operated.root / "a/model").personal
    operated.wait(days=30)
    assert operated.history.last_number == 2


def test_a_few_changes_wait_for_a_week(operated):
    append(operated.manifest("a"), recordings("more", 3))
    operated.wait(days=6)
    assert operated.history.last_number == 1
    operated.wait(days=2)
    assert operated.history.versions[-1].cause == "3 changed samples"


@pytest.mark.parametrize("settings", [{"refresh-hours": 0}, PRIVATE])
def test_some_fleets_refresh_only_on_request(tmp_path, impatient, settings):
    fleet = OperatedFleet(tmp_path, **settings)
    fleet.settle()
    add_rows(fleet)
    fleet.wait(days=30)
    assert fleet.history.last_number == 1
    assert fleet.refresh().number == 2


def test_a_class_that_is_too_rare_is_named(operated):
    append(operated.manifest("b"), recordings("jump", 3, ["jump"]))
    operated.wait(hours=1)
    assert "New samples have a class or a sensor" in operated.status["left_out"][-1]
    operated.wait(days=1)
    assert operated.status["left_out"][0] == "Classes with too few samples: jump."
    counts = [a.reply for _, asked, a in operated.grid.traffic if isinstance(asked, CountChanges)]
    assert any(own["novel"] for own in counts) and "jump" not in repr(counts)


def test_a_refresh_waits_a_day_for_an_absent_device_and_never_sums_one_alone(operated):
    add_rows(operated)
    operated.off = {"b", "c"}
    assert "The next version waits for b, c until" in operated.wait(hours=25)
    assert operated.wait(hours=25) == "1 of the 2 devices needed are online."
    operated.off = {"c"}
    assert operated.settle() == "The model awaits c."
    assert operated.history.current.contributors == ["a", "b"]


@pytest.mark.parametrize("step", [Census, SumStatistics])
def test_a_device_that_drops_out_loses_no_class_and_brings_another_run(tmp_path, impatient, step):
    fleet = OperatedFleet(tmp_path, **{"round-timeout": 1})
    append(fleet.manifest("c"), recordings("jump", 30, ["jump"]))
    fleet.settle()

    def drop_out(name, request, answer):
        if name == "c" and isinstance(request, step):
            fleet.off = fleet.grid.offline = {"c", "d"}
            return None
        return answer

    fleet.grid.meddle = drop_out
    assert "without c, and lacks jump" in fleet.refresh().held_back
    fleet.grid.meddle, fleet.off = honest, set()
    fleet.wait(hours=25)
    assert fleet.history.current.cause == "data from c" and fleet.held() == [3, 3, 3]


def test_a_device_that_no_run_can_use_brings_no_daily_refresh(tmp_path, impatient):
    fleet = OperatedFleet(tmp_path, personal=False)
    fleet.settle()
    fleet.add("d")
    recordings("d").assign(wrist="1 2 3").to_csv(fleet.manifest("d"), index=False)
    for _ in range(3):
        fleet.wait(days=2)
    assert fleet.history.last_number == 3
    fleet.wait(days=6)
    assert fleet.history.last_number == 4


def test_only_new_samples_are_extracted(operated, monkeypatch):
    extracted, extract = [], extraction._Column._extract

    def counting(column, keys, *others):
        extracted.extend(keys)
        extract(column, keys, *others)

    monkeypatch.setattr(extraction._Column, "_extract", counting)
    append(operated.manifest("a"), recordings(operated.root, 7))
    operated.refresh()
    assert len(extracted) == 7


def newest_totals(fleet):
    """The class sums of all the samples that the newest run has learned from."""
    run = fleet.folder / "runs" / fleet.history.run.name
    parts = Checkpoints(run / "checkpoints").load_statistics().parts("train", "val")
    return sum(moments.sums for _, moments in parts)


@pytest.mark.parametrize("weighted", [True, False])
def test_two_sums_that_differ_by_a_row_do_not_give_it_away(
    tmp_path, impatient, monkeypatch, weighted
):
    if not weighted:
        monkeypatch.setattr("client_app.node.RowWeights", lambda *secret: RowWeights())
    fleet = OperatedFleet(tmp_path)
    for name in "abc":
        rows = recordings(name, 300)
        rows.assign(split=np.where(rows.index < 270, "train", "test")).to_csv(
            fleet.manifest(name), index=False
        )
    fleet.settle()
    errors = []
    for number in range(3):  # the first sum is exact, and the later ones are not
        before = newest_totals(fleet)
        append(fleet.manifest("a"), row := recordings(number, 1).assign(split="train"))
        fleet.refresh()
        values = np.array(row["wrist"][0].split(), float)
        guess = (newest_totals(fleet) - before)[CLASSES.index(row["label"][0])]
        errors.append(np.linalg.norm(guess - values))
    # Rows of one class lie about 4 apart, so an error of that size says nothing of this one.
    assert min(errors) > 4 if weighted else max(errors) < 0.01


def test_every_kind_of_sum_is_weighted_anew(tmp_path, impatient, monkeypatch):
    """The data stays the same, so only the weights can make these numbers differ."""
    fleet, contribute, seen = OperatedFleet(tmp_path, rounds=1), Workbench.contribute, {}

    def counts(request, slot, vector):
        """The part of a vector that does not depend on the model."""
        match request:
            case Census() if slot == "scale/wrist":
                return vector
            case SumStatistics():
                return vector[:3]
            case Trial() if len(request.contests[int(slot)].shape) == 3:
                return vector[1:].reshape(-1, 3)[2] * np.exp(request.prior)
            case Train() | ScoreModel() if slot in (TALLIES, "set/wrist"):
                return vector[-3:]

    def noting(bench, request, vectors):
        for slot, vector in vectors.items() if bench.config.node_name == "b" else ():
            if (own := counts(request, slot, vector)) is not None:
                seen.setdefault(type(request), own.copy())
        return contribute(bench, request, vectors)

    def numbers():
        solved = [a.reply for _, asked, a in fleet.grid.traffic if isinstance(asked, SolveAlone)]
        own = Solved.model_validate(solved[-1]).singles["ankle"].weights
        return [own, *map(seen.pop, (Census, SumStatistics, Trial, Train, ScoreModel))]

    recordings("a", sensors=["wrist", "ankle"]).to_csv(fleet.manifest("a"), index=False)
    monkeypatch.setattr(Workbench, "contribute", noting)
    fleet.settle()
    exact = numbers()
    fleet.refresh()
    for before, after in zip(exact, numbers(), strict=True):
        assert not np.allclose(before, after, rtol=1e-3)


def test_secret_weights_are_even_and_differ_between_runs():
    digests = np.arange(1, 20_001, dtype=np.uint64)
    first, second = (RowWeights(bytes([n]) * 32)(digests) for n in (1, 2))
    np.testing.assert_allclose(
        np.quantile(first, [0, 0.25, 0.5, 1]), [0.5, 0.75, 1, 1.5], atol=0.01
    )
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.03
    np.testing.assert_equal(RowWeights(bytes([1]) * 32)(digests[::-7]), first[::-7])


def test_old_versions_runs_and_notes_are_pruned(operated, monkeypatch):
    monkeypatch.setattr(store, "KEPT_VERSIONS", 2)
    monkeypatch.setattr(store, "KEPT_RUNS", 2)
    (theirs := operated.folder / "runs/by-hand").mkdir()
    for _ in range(3):
        operated.refresh()
    assert [version.number for version in operated.history.versions] == [3, 4]
    assert {path.name for path in operated.folder.glob("versions/[0-9]*")} == {"3", "4"}
    assert len(list(operated.folder.glob("runs/x-*"))) == 2 and theirs.exists()
    assert len(list(operated.root.glob("a/runs/*"))) == 2


def test_a_refresh_keeps_whole_counts_and_its_intervals(operated):
    summary = read_summary(operated.folder / f"versions/{operated.refresh().number}")
    assert np.sum(summary["confusion"]) == summary["test_samples"]
    assert summary["intervals"]["macro_f1"]
    first = read_summary(operated.folder / "versions/1")["confusion"]
    assert (np.sum(first, 1) != np.sum(summary["confusion"], 1)).any()

"""Rolling back, and forgetting a device."""

import hashlib
import shutil

import pytest

import fedweave
from fedweave.deployment.record import FleetError
from fedweave.deployment.runs import contributors, delivered
from fedweave.deployment.versions import forgetting
from fedweave_core.protocol.messages.deliver import Deliver
from tests.operated import append, recordings


def test_a_rollback_reaches_a_device_when_it_returns_and_holds(operated):
    append(operated.manifest("a"), recordings("jump", 30, ["jump"]))
    operated.refresh()
    operated.off = {"c"}
    assert "Version 1 is now" in operated.deploy("rollback")
    assert operated.settle() == "The model awaits c."
    assert operated.held() == [1, 1, 2]
    assert [device["version"] for device in operated.status["devices"]] == [1, 1, 2]
    assert delivered(operated.folder / "runs/current") == {"c"}

    operated.off = set()
    append(operated.manifest("b"), recordings("more"))
    assert operated.wait(days=30) == "Every device has the model."
    assert operated.held() == [1, 1, 1] and operated.history.last_number == 2
    assert fedweave.load(operated.root / "c/model").personal
    assert operated.refresh().number == 3 and operated.held() == [3, 3, 3]


def test_a_version_that_was_rolled_back_does_not_return_by_itself(operated):
    operated.refresh()
    operated.deploy("rollback")
    operated.add("d")
    operated.refresh()
    assert "Version 1 is now" in operated.deploy("rollback")
    operated.deploy("promote", 3)
    operated.deploy("promote", 2)
    assert "Version 3 is now" in operated.deploy("rollback")
    operated.deploy("remove-node", "d", "--forget")
    assert operated.history.current_number == 1


def test_a_rollback_breaks_off_a_training_and_outlasts_it(operated):
    operated.refresh()
    operated.deploy("refresh")
    job = operated.planner.next_job(operated.nodes())
    assert not operated.planner.is_overtaken(job, operated.nodes())
    operated.deploy("rollback")
    assert operated.planner.is_overtaken(job, operated.nodes())
    operated.settle()
    assert operated.held() == [1, 1, 1] and "rolled back" in operated.history.versions[-1].held_back


def test_a_device_without_the_model_waits_for_no_training(operated):
    operated.deploy("refresh")
    job = operated.planner.next_job(operated.nodes())
    operated.add("d")
    assert operated.planner.is_overtaken(job, operated.nodes())
    operated.step()
    assert operated.held("d") == [1]


def test_a_device_that_has_lost_its_model_gets_it_again(operated):
    (operated.root / "a/model/model.safetensors").write_bytes(b"torn")
    (operated.root / "b/model/personal.safetensors").unlink()
    operated.wait(hours=1)
    assert operated.held() == [1, 1, 1] and fedweave.load(operated.root / "b/model").personal


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (["rollback"], "no version before 1"),
        (["rollback", 7], "no version 7. The fleet has: 1"),
        (["promote", 0], "no version 0"),
        (["remove-node", "aa", "--forget"], "no device 'aa'. Did you mean 'a'"),
    ],
)
def test_a_bad_order_changes_nothing(operated, command, message):
    before = operated.history
    with pytest.raises(FleetError, match=message):
        operated.deploy(*command)
    assert operated.history == before


def test_a_damaged_version_is_given_to_no_device(operated):
    operated.refresh()
    (operated.folder / "versions/1/model.safetensors").write_bytes(b"torn")
    with pytest.raises(FleetError, match="missing or has changed"):
        operated.deploy("rollback")
    assert operated.history.current_number == 2


def test_a_current_version_that_has_changed_on_disk_goes_nowhere(operated):
    operated.refresh()
    (operated.folder / "versions/2/model.safetensors").write_bytes(operated.model(1))
    with pytest.raises(FleetError, match="versions/2 is missing or has changed"):
        operated.wait(hours=1)
    shutil.rmtree(operated.folder / "versions/2")
    assert operated.status["damaged"] == [2] and '"settings": null' in operated.deploy(
        "models", "--json"
    )

    operated.deploy("promote", 1)  # and the fleet goes on learning without its newest version
    append(operated.manifest("a"), recordings("more", 21))
    assert operated.wait(days=2) == "Every device has the model."
    assert operated.history.current.number == 3


def test_damaged_records_of_a_run_stop_nothing(operated):
    operated.deploy("refresh")
    operated.step()
    for name in ("versions/1/summary.json", "runs/current/comparison.json"):
        (operated.folder / name).write_text("{")
    for path in operated.folder.glob("runs/*/delivered.json"):
        path.write_text("{")
    assert operated.settle() == "Every device has the model." and operated.status["current"] == 2


def test_a_lost_history_loses_no_version(operated):
    operated.refresh()
    (operated.folder / "versions/history.json").unlink()
    with pytest.raises(FleetError, match="Restore it"):
        operated.deploy("models")
    assert operated.model(1) and operated.model(2)


def test_an_old_history_loses_no_version_and_revives_no_run(operated):
    old = (path := operated.folder / "versions/history.json").read_bytes()
    stale = {operated.refresh().run for _ in range(2)}
    path.write_bytes(old)
    with pytest.raises(FleetError, match="is older than"):
        operated.deploy("models")
    for number in (2, 3):
        (operated.folder / f"versions/{number}").rename(operated.root / f"saved-{number}")
    assert operated.refresh().run not in stale


def hashes_under(*folders):
    files = (path for folder in folders for path in folder.rglob("*") if path.is_file())
    return {hashlib.sha256(path.read_bytes()).hexdigest() for path in files}


def test_a_forgotten_device_is_gone_from_the_server_and_the_devices(operated):
    append(operated.manifest("c"), recordings("jump", 30, ["jump"]))
    operated.refresh()
    tainted = {version.sha256 for version in operated.history.versions}
    places = [operated.folder, *(operated.root / name for name in "abd")]

    said = operated.deploy("remove-node", "c")
    assert "remains" in said and "Versions: 1, 2." in said and tainted <= hashes_under(*places)
    assert "Removed devices whose data is still in it: c." in operated.status["left_out"]

    assert "Deleted all that contained c" in operated.deploy("remove-node", "c", "--forget")
    assert not list(operated.folder.rglob("*.safetensors"))
    assert "forgotten device" in operated.status["devices"][0]["problem"]
    operated.add("d")
    operated.grid.traffic.clear()
    assert operated.settle() == "Every device has the model."
    (version,) = operated.history.versions
    assert version.contributors == ["a", "b", "d"] and "jump" not in version.classes
    assert operated.held("abd") == [3, 3, 3] and not tainted & hashes_under(*places)
    sent = [asked.model for _, asked, _ in operated.grid.traffic if isinstance(asked, Deliver)]
    assert sent and not tainted & {hashlib.sha256(model).hexdigest() for model in sent}
    assert all("c" not in contributors(run) for run in operated.folder.glob("runs/*"))
    assert operated.jobs[-2].errand.lineage.repeats


def test_the_last_version_without_the_device_stands_in(operated):
    operated.add("d")
    tainted = operated.refresh().sha256
    operated.off = {"b", "c"}
    operated.deploy("remove-node", "d", "--forget")
    assert "waits for b, c" in operated.settle()
    assert operated.held() == [1, None, None] and tainted not in hashes_under(operated.root / "a")
    operated.off = set()
    operated.settle()
    assert operated.held() == [3, 3, 3] and operated.history.current.contest.against == 1


def test_the_supervisor_finishes_what_a_killed_command_began(operated):
    run = (operated.folder / "runs/current").resolve()
    operated.deploy("remove-node", "c")
    forgetting.forget(operated.folder, "c")
    assert run.exists()
    operated.settle()
    assert not run.exists() and operated.history.current.contributors == ["a", "b"]


def test_forgetting_spares_what_is_no_run(operated):
    archive = operated.folder / "runs/archive"
    copy = shutil.copytree(operated.folder / "runs/current", archive / "march")
    (notes := archive / "notes.txt").write_text("the operator's")
    operated.deploy("remove-node", "c", "--forget")
    assert notes.exists() and not copy.exists()

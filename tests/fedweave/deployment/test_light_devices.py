"""A supervised fleet whose devices become light, and stop being so."""

from fedweave.deployment.runs import read_summary
from fedweave.deployment.status.facts import gather_status
from fedweave.deployment.status.text import describe
from tests.operated import OperatedFleet


def test_devices_change_kind_between_runs(tmp_path, impatient):
    fleet = OperatedFleet(tmp_path, rounds=2)
    fleet.grid.mark_light("abc")
    assert fleet.settle() == "Every device has the model."
    assert fleet.held() == [1, 1, 1] and len(fleet.history.versions) == 1

    fleet.grid.mark_light("c")
    assert not fleet.refresh().held_back and fleet.held() == [2, 2, 2]
    first, second = (read_summary(fleet.folder / f"versions/{number}") for number in (1, 2))
    assert (first["rounds"], first["forgone_rounds"], second["rounds"]) == (0, 2, 2)
    assert [device["light"] for device in fleet.status["devices"]] == [False, False, True]
    lines = [line.split() for line in describe(gather_status(fleet.folder))]
    assert [words[0] for words in lines if "light" in words] == ["c"]

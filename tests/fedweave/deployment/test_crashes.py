"""The server or a device dies at each change that it makes to its disk, and starts again."""

import itertools
import os
import shutil
from contextlib import suppress
from pathlib import Path

import pytest

import fedweave
from tests.operated import append, recordings

ROW = recordings("one", 1).to_dict("records")


class Killed(BaseException):
    pass


class Disk:
    """Once it has died, nothing changes any more, not even in `finally` blocks."""

    def __init__(self, monkeypatch, watched):
        self.fuse, self.dead, self.watched = None, False, watched
        for name in ("replace", "unlink"):
            monkeypatch.setattr(os, name, self.guarded(getattr(os, name)))

    def guarded(self, change):
        def guard(path, *others, **options):
            if (
                self.fuse is not None
                and self.watched in Path(path).parents
                and os.path.lexists(path)
            ):
                self.dead |= not self.fuse
                self.fuse -= 1
                if self.dead:
                    raise Killed
            return change(path, *others, **options)

        return guard


@pytest.mark.parametrize("victim", [pytest.param("fleet", marks=pytest.mark.slow), "a"])
def test_every_device_has_a_whole_model_and_the_fleet_recovers(
    operated, monkeypatch, tmp_path_factory, victim
):
    append(operated.manifest("a"), recordings("jump", 30, ["jump"]))
    operated.deploy("refresh")
    saved = shutil.copytree(operated.root, tmp_path_factory.mktemp("saved") / "all", symlinks=True)
    disk = Disk(monkeypatch, operated.root / victim)
    for step in itertools.count():
        shutil.rmtree(operated.root)
        shutil.copytree(saved, operated.root, symlinks=True)
        operated.restart()
        disk.fuse, disk.dead = step, False
        with suppress(Killed):
            operated.settle()
        disk.fuse = None
        if not disk.dead:
            break
        for name in "abc":
            assert fedweave.load(operated.root / name / "model").predict(ROW)["prediction"][0]
        operated.restart()
        assert operated.settle() == "Every device has the model.", step
        assert operated.held() == [2, 2, 2] and operated.history.last_number == 2, step
        assert fedweave.load(operated.root / "a/model").personal, step
    assert step > 5

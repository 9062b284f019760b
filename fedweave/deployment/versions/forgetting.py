"""Delete all that a device has gone into."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from fedweave.deployment.record import FleetError
from fedweave.deployment.runs import RUNS, contributors, read_summary
from fedweave.deployment.versions.history import Version
from fedweave.deployment.versions.store import locked_history, read_history
from fedweave_core.errors import RunError
from fedweave_core.stored.run_layout import CHECKPOINTS, LOCK, MODEL_FILE, SETTINGS

STOP_SECONDS = 120  # for a run that has been stopped to let go of its folder
_SIGNS_OF_A_RUN = (LOCK, SETTINGS, CHECKPOINTS, MODEL_FILE)


def versions_with(folder: Path, name: str) -> list[Version]:
    return [version for version in read_history(folder).versions if name in version.contributors]


def runs_with(folder: Path, name: str) -> list[Path]:
    """Those that have not finished count too, as they may yet sum what the device has sent."""
    return sorted(run for run in _runs_under(folder / RUNS) if _may_hold(run, name))


def is_known(folder: Path, name: str) -> bool:
    """Whether the server has anything of the device's, although it may be removed already."""
    history = read_history(folder)
    names = {other for version in history.versions for other in version.contributors}
    return name in names.union(history.forgetting, *map(contributors, runs_with(folder, name)))


def forget(folder: Path, name: str) -> None:
    """Delete the versions, and ask for a new one if the current is among them.

    The devices meanwhile get the last version without `name`. If there is none, they keep theirs.
    """
    with locked_history(folder) as history:
        current = history.current
        history.versions = [v for v in history.versions if name not in v.contributors]
        if current and not history.current:
            history.make_current(history.previous)
            history.refresh_asked, history.rolled_back = "a forgotten device", False
        if history.run and (run := folder / RUNS / history.run.name) in runs_with(folder, name):
            if not read_summary(run) and not history.rolled_back:
                history.refresh_asked = history.refresh_asked or history.run.cause
            history.run = None
        history.forgetting.append(name)
        history.has_forgotten = True
        history.revision += 1


def delete_forgotten_runs(folder: Path) -> None:
    """Once they are stopped. After a crash, the supervisor calls this again."""
    with FileLock(folder / "forgetting.lock"):
        for name in read_history(folder).forgetting:
            for run in runs_with(folder, name):
                _delete(run)
            with locked_history(folder) as history:
                history.forgetting = [other for other in history.forgetting if other != name]


def _runs_under(parent: Path) -> Iterator[Path]:
    """A folder without any of a run's files is the operator's, but may have runs inside."""
    for path in parent.glob("*"):
        if path.is_dir() and not path.is_symlink():
            is_run = any((path / name).exists() for name in _SIGNS_OF_A_RUN)
            yield from [path] if is_run else _runs_under(path)


def _delete(run: Path) -> None:
    try:
        with FileLock(run / LOCK, timeout=STOP_SECONDS):
            shutil.rmtree(run)
    except Timeout:
        raise FleetError(f"A run still writes to {run}. Stop it, and try again.") from None


def _may_hold(run: Path, name: str) -> bool:
    try:
        return not read_summary(run) or name in contributors(run)
    except (RunError, ValueError):  # it is damaged
        return True

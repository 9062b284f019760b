"""A fleet's versions on disk. The history is written last, so it lists only whole ones."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path

from fedweave.deployment.record import FleetError, locked_fleet
from fedweave.deployment.runs import CURRENT_RUN, RUNS, contributors, point_at, read_summary
from fedweave.deployment.versions.gaps import gaps_in
from fedweave.deployment.versions.history import History, PlannedRun, Version
from fedweave_core.paths import write_atomically
from fedweave_core.stored import run_layout
from fedweave_core.stored.model_file import StoredModel, file_hash
from fedweave_core.stored.run_layout import DELIVERED, MODEL_FILE
from server_app.run_folder import rounds_spent
from server_app.upkeep.errands import Made

VERSIONS = Path("versions")
HISTORY = VERSIONS / "history.json"
REPORTS = VERSIONS / "devices.json"
NEWS = Path("supervisor.txt")  # what it last said

KEPT_VERSIONS = 10  # besides the current one and the one that a rollback would return to
KEPT_RUNS = 3

_COPIED = (
    MODEL_FILE,
    run_layout.SETTINGS,
    run_layout.SUMMARY,
    run_layout.METRICS,
    run_layout.REPORT,
    run_layout.SPLIT,
    run_layout.FIRST_MODEL,
    run_layout.COMPARISON,
)


@contextmanager
def locked_history(folder: Path) -> Iterator[History]:
    """The history, which is stored at the end of the block unless that fails."""
    with locked_fleet(folder):
        path = folder / HISTORY
        stored = path.read_bytes() if path.exists() else None
        try:
            history = History.model_validate_json(stored) if stored else _first_history(folder)
        except ValueError as error:
            raise FleetError(
                f"{path} is damaged, or from a newer fedweave. Restore it from a backup, or "
                f"upgrade. {error}"
            ) from None
        _check_not_outdated(folder, history)
        yield history
        if (
            content := history.model_dump_json(indent=1).encode()
        ) != stored and history != History():
            path.parent.mkdir(exist_ok=True)
            write_atomically(path, content)
        _follow(folder, history)


def read_history(folder: Path) -> History:
    with locked_history(folder) as history:
        return history


def made(folder: Path, version: Version) -> Made:
    return Made(folder=folder / VERSIONS / str(version.number), run=version.run)


def is_whole(folder: Path, version: Version) -> bool:
    """Whether its folder has its settings, and the very model that the fleet made."""
    own = made(folder, version).folder
    if not ((own / run_layout.SETTINGS).exists() and (model := own / MODEL_FILE).exists()):
        return False
    stat = model.stat()
    return _hash(model, (stat.st_ino, stat.st_size, stat.st_ctime_ns)) == version.sha256


def check_whole(folder: Path, version: Version) -> None:
    if not is_whole(folder, version):
        raise FleetError(
            f"{made(folder, version).folder} is missing or has changed. Restore it from a backup "
            f"or from {RUNS / version.run}, or take another version."
        )


@lru_cache(4 * KEPT_VERSIONS)
def _hash(path: Path, stamp: tuple[int, ...]) -> str:
    """The supervisor asks every few seconds."""
    return file_hash(path)


def add_version(folder: Path, history: History, run: PlannedRun) -> Version:
    """Copy a finished run's model and results. Devices do not get it until it is current."""
    source = folder / RUNS / run.name
    summary, spec = read_summary(source), StoredModel.read(source).spec
    gaps = gaps_in(source)
    history.last_number += 1
    version = Version(
        number=history.last_number,
        sha256=file_hash(source / MODEL_FILE),
        time=datetime.fromtimestamp(int((source / MODEL_FILE).stat().st_mtime), UTC),
        run=run.name,
        cause=run.cause,
        contributors=sorted(contributors(source)),
        missed=sorted(gaps.devices),
        classes=[name for name in spec.classes if name not in gaps.classes],
        sensors=spec.modalities,
        left_out_classes=summary.get("left_out_classes", []),
        test_samples=int(summary["test_samples"] or 0),
        accuracy=summary["accuracy"],
        macro_f1=summary["macro_f1"],
    )
    shutil.rmtree(target := made(folder, version).folder, ignore_errors=True)
    for name in filter(lambda name: (source / name).exists(), _COPIED):
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(target / name, (source / name).read_bytes())
    history.versions.append(version)
    history.revision += 1
    history.refreshed, run.recorded_rounds = datetime.now(UTC), rounds_spent(summary)
    return version


def prune(folder: Path, history: History) -> None:
    """The versions' files go once the history is stored."""
    spared = [history.current, history.previous]
    newest = history.versions[-KEPT_VERSIONS:]
    history.versions = [version for version in history.versions if version in [*spared, *newest]]
    for name in history.own_runs[:-KEPT_RUNS]:
        shutil.rmtree(folder / RUNS / name, ignore_errors=True)
    del history.own_runs[:-KEPT_RUNS]


def _check_not_outdated(folder: Path, history: History) -> None:
    """A crash leaves at most the next number. Any beyond it must not be deleted as leftovers."""
    if later := sorted(p for p in _numbered(folder) if int(p.name) > history.last_number + 1):
        raise FleetError(
            f"{folder / HISTORY} is older than {later[0]}. Restore a newer one, or move the "
            f"versions after {history.last_number} elsewhere."
        )


def _follow(folder: Path, history: History) -> None:
    """Make the folders and links what the history says, also after a crash."""
    for path in _numbered(folder):
        if all(version.number != int(path.name) for version in history.versions):
            shutil.rmtree(path)
    point_at(folder / VERSIONS / "current", str(history.current_number or ""))
    point_at(folder / CURRENT_RUN, history.run.name if history.run else "")


def _numbered(folder: Path) -> list[Path]:
    return [path for path in (folder / VERSIONS).glob("*") if path.name.isdecimal()]


def _first_history(folder: Path) -> History:
    """A fleet folder of format 1 may have runs and no history. Its model is the first version."""
    if any(path.name != "1" for path in _numbered(folder)):
        raise FleetError(f"{folder / HISTORY} is missing. Restore it from a backup.")

    def planned(run: Path) -> PlannedRun:
        time, cause = datetime.now(UTC), "the first run"
        return PlannedRun(name=run.name, time=time, cause=cause, patience=None, repeats=False)

    history, newest = History(), (folder / CURRENT_RUN).resolve()
    if (folder / CURRENT_RUN).is_symlink():
        history.experiment, history.run, history.runs_planned = newest.name, planned(newest), 1
    deliveries = sorted((folder / RUNS).glob(f"*/{DELIVERED}"), key=lambda p: -p.stat().st_mtime)
    for run in (newest, *(path.parent for path in deliveries)):
        if read_summary(run) and (run / MODEL_FILE).exists():
            own = history.run if history.run and run == newest else planned(run)
            history.make_current(add_version(folder, history, own))
            break
    return history

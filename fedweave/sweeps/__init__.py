"""`fedweave.sweep`: a grid of runs over settings and seeds, in parallel, and its tables."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock

from fedweave.sweeps.plan import Combination, check_data, plan_sweep
from fedweave.sweeps.pool import run_all
from fedweave_core.errors import RunError, SettingsError
from fedweave_core.paths import write_atomically
from fedweave_core.progress import log, show_log
from fedweave_core.stored.run_layout import LOCK, REPORT, SUMMARY
from server_app.report.sweep import PLAN, PLAN_VERSION, RUNS, write_sweep_report

LOGS = "logs"
_FAILURES_SHOWN = 5


@dataclass(frozen=True)
class SweepResult:
    """The sweep's folder, and the rows of its `results.csv`, the best on validation first."""

    folder: Path
    rows: list[dict[str, Any]]


def sweep(
    file: Path | str, *, out: Path | str, jobs: int | None = None, **overrides: Any
) -> SweepResult:
    """Run a sweep file as `fedweave sweep` does. Each other keyword overrides a setting.

    Runs that are finished in `out` are kept. If some fail, the rest finish and the tables are
    written before RunError is raised.
    """
    return sweep_with_overrides(Path(file), overrides, out=Path(out), jobs=jobs)


def sweep_with_overrides(
    file: Path, overrides: Mapping[str, Any], *, out: Path, jobs: int | None
) -> SweepResult:
    """`sweep`, for overrides whose keys users typed."""
    show_log()
    if jobs is not None and jobs < 1:
        raise SettingsError(f"`jobs` must be 1 or more, not {jobs}.")
    folder = out.expanduser().resolve()
    _check_folder(folder)
    combinations = plan_sweep(file.expanduser(), overrides)
    runs = {name: settings for entry in combinations for name, settings in entry.runs.items()}
    pending = {
        name: settings
        for name, settings in runs.items()
        if not all((folder / RUNS / name / last).exists() for last in (SUMMARY, REPORT))
    }
    check_data([entry for entry in combinations if not pending.keys().isdisjoint(entry.runs)])

    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / LOCK, blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise RunError(f"Another sweep is writing to {folder}. Choose another --out.") from None
    try:
        _write_plan(folder, combinations, {})
        log.info("%d runs, of which %d are finished already.", len(runs), len(runs) - len(pending))
        reasons = run_all(pending, folder / RUNS, folder / LOGS, jobs)
        titles = {name: entry.title(name) for entry in combinations for name in entry.runs}
        failures = {title: reasons[name] for name, title in titles.items() if name in reasons}
        _write_plan(folder, combinations, failures)
        rows = write_sweep_report(folder)
    finally:
        lock.release()
    if failures:
        shown = "".join(f"\n  {n}: {why}" for n, why in list(failures.items())[:_FAILURES_SHOWN])
        raise RunError(
            f"{len(failures)} of {len(runs)} runs failed. The others are in {folder / REPORT}, "
            f"and the logs in {folder / LOGS}. The same command tries the failed ones again.{shown}"
        )
    return SweepResult(folder, [row.plain() for row in rows])


def _check_folder(folder: Path) -> None:
    if folder.is_file() or (any(folder.glob("[!.]*")) and not (folder / PLAN).exists()):
        raise RunError(f"{folder} holds other files. Choose an empty or new folder for --out.")


def _write_plan(folder: Path, combinations: list[Combination], failures: dict[str, str]) -> None:
    entries = [
        {"choices": entry.choices, "runs": {s.seed: name for name, s in entry.runs.items()}}
        for entry in combinations
    ]
    plan = {"format_version": PLAN_VERSION, "combinations": entries, "failures": failures}
    write_atomically(folder / PLAN, json.dumps(plan, indent=1).encode())

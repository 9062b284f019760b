"""`fedweave.run`: one experiment, in this process or through Flower."""

import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedweave.completion.local_service import local_service
from fedweave.flower.round_feed import RoundFeed
from fedweave_core.errors import SettingsError
from fedweave_core.experiment import DATA_SETTINGS, load_settings
from fedweave_core.progress import show_log
from fedweave_core.readers.sources.kept_values import is_kept
from fedweave_core.settings import Settings
from fedweave_core.stored.run_layout import SETTINGS, SUMMARY
from server_app.run_folder import OnRound, fresh_folder


@dataclass(frozen=True)
class RunResult:
    """The run folder and its summary. With a remote SuperLink the folder is on the server."""

    folder: Path
    summary: dict[str, Any]  # empty if the folder is on another machine


def run(
    experiment: Path | str | Settings | None = None,
    *,
    out: Path | str | None = None,
    resume: bool = False,
    on: str | None = None,
    on_round: OnRound | None = None,
    **overrides: Any,
) -> RunResult:
    """Train as `fedweave run` does. Each other keyword overrides a setting: `rounds=50`.

    With no experiment this runs the demo or, with `resume`, whatever is in `out`. `data` may be a
    DataFrame or arrays. `on_round` is called with each round's line of `metrics.jsonl`.
    """
    return run_with_overrides(
        experiment, overrides, out=out, resume=resume, on=on, on_round=on_round
    )


def run_with_overrides(
    experiment: Path | str | Settings | None,
    overrides: dict[str, Any],
    *,
    out: Path | str | None,
    resume: bool,
    on: str | None,
    on_round: OnRound | None = None,
) -> RunResult:
    """`run`, for overrides whose keys users typed."""
    show_log()
    folder = Path(out).expanduser() if out else None
    if resume and folder is None:
        raise SettingsError("Say which run to resume: add --out with its folder.")
    if resume and folder and experiment is None:
        if (folder / SETTINGS).exists():
            experiment = folder / SETTINGS
        elif not overrides.keys() & DATA_SETTINGS:
            raise SettingsError(
                f"There is no run in {folder}. Check --out, or name the experiment."
            )
    if not (on_round is None or callable(on_round)):
        raise SettingsError("`on_round` must be a function that takes a dict, such as `print`.")
    settings = load_settings(experiment, overrides)

    if on not in (None, "local"):
        if on_round or is_kept(settings.data):
            raise SettingsError(
                f"A run on '{on}' is on another machine, so it can have neither `on_round` nor "
                "`data` from Python. Name a file there, and read the run's metrics.jsonl."
            )
        return _submit(settings, str(on), folder, resume, None)
    folder = folder.resolve() if folder else fresh_folder()
    try:
        with local_service(settings) as served:
            if on:
                return _submit(
                    served, on, folder, resume, RoundFeed(folder, on_round) if on_round else None
                )
            return RunResult(folder, _run_here(served, folder, resume, on_round))
    finally:
        if not out and not any(folder.glob("[!.]*")):
            shutil.rmtree(folder)


def _submit(
    settings: Settings, connection: str, out: Path | None, resume: bool, feed: RoundFeed | None
) -> RunResult:
    from fedweave.flower.submit import submit

    folder = submit(
        settings, connection, out=out, resume=resume, on_line=feed.catch_up if feed else None
    )
    if feed:
        feed.catch_up()
    summary = folder / SUMMARY
    return RunResult(
        folder, json.loads(summary.read_bytes()) if os.access(summary, os.R_OK) else {}
    )


def _run_here(
    settings: Settings, folder: Path, resume: bool, on_round: OnRound | None
) -> dict[str, Any]:
    from client_app.app import app
    from client_app.node import release
    from fedweave.flower.in_process import InProcessGrid
    from server_app.app import conduct

    try:
        return conduct(InProcessGrid(app, [{}]), settings, folder, resume=resume, on_round=on_round)
    finally:
        release()

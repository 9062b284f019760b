"""The ServerApp: one run, from greeting the nodes to the report."""

import json
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from fedweave_core.errors import FedweaveError
from fedweave_core.experiment import load_settings
from fedweave_core.paths import write_atomically
from fedweave_core.progress import log, show_log
from fedweave_core.settings import Settings
from fedweave_core.stored.run_layout import MODEL_FILE, SUMMARY
from server_app.delivery import deliver_final_model, deliver_first_model, expect_final_model
from server_app.nodes.hosting import hosting_in
from server_app.nodes.requests import Requests
from server_app.own_data import compare_on_own_data
from server_app.report import write_report
from server_app.run_folder import RunFolder, claim, fresh_folder, is_finished
from server_app.scoring import score_model
from server_app.summary import describe, summarise

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    show_log()
    config = {key: value for key, value in context.run_config.items() if value != ""}
    out, resume = config.pop("out", None), config.pop("resume", False) is True
    try:
        settings = settings_from_run_config(config)
        folder = Path(str(out)).expanduser().resolve() if out else fresh_folder()
        log.info("%s", describe(conduct(grid, settings, folder, resume=resume)))
    except FedweaveError as error:
        log.info("Error: %s", error)
        raise error.with_traceback(None) from None


def settings_from_run_config(config: Mapping[str, Any]) -> Settings:
    """Defaults, then `experiment`, then the JSON in `settings`, then the shortcut keys."""
    shortcuts = dict(config)
    experiment, resolved = shortcuts.pop("experiment", None), shortcuts.pop("settings", "{}")
    return load_settings(experiment, json.loads(resolved) | shortcuts)


def conduct(grid: Grid, settings: Settings, path: Path, *, resume: bool) -> dict[str, Any]:
    """Run over any Grid, fill the folder at `path`, and return the summary."""
    with claim(path, settings, resume=resume) as folder, _without_flower_round_logs():
        log.info("Run folder: %s", path)
        requests = Requests(grid, folder.as_begun(settings), folder.read_split())
        summary = folder.read_json(SUMMARY)
        if summary and is_finished(summary, settings) and (path / MODEL_FILE).exists():
            log.info("This run is finished already.")
        else:
            summary = _train(requests, folder)
        write_report(path)
        if hosting_in(summary).keeps_model:
            deliver_final_model(requests, folder)
        return summary


def _train(requests: Requests, folder: RunFolder) -> dict[str, Any]:
    requests.greet()  # the nodes read their data while torch loads here
    from server_app.opening import open_run
    from server_app.rounds import Rounds

    run = open_run(requests, folder)
    fleet = run.summation.fleet
    if run.state.round == 0 and run.state.model.start.closed_form:
        deliver_first_model(fleet, folder, run.state.model.to_file())
    best = Rounds(run).train()
    scores, final = (
        score_model(best.model, run.state.notes.left_out, run.summation),
        best.model.to_file(),
    )
    scores |= compare_on_own_data(best.model, run.state.notes.left_out, fleet)
    expect_final_model(fleet, folder, final)
    summary = summarise(run.state, best, fleet) | scores
    write_atomically(folder.path / MODEL_FILE, final)
    folder.write_json(SUMMARY, summary)
    return summary


@contextmanager
def _without_flower_round_logs() -> Iterator[None]:
    flower = logging.getLogger("flwr")
    level = flower.level
    flower.setLevel(logging.WARNING)
    try:
        yield
    finally:
        flower.setLevel(level)

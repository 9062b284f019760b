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
from fedweave_core.progress import log, show_log
from fedweave_core.settings import Settings
from server_app.delivery import deliver_final_model, deliver_first_model, expect_final_model
from server_app.folds import fold_runs, with_pooled_scores
from server_app.nodes.hosting import hosting_in
from server_app.nodes.requests import Requests
from server_app.own_data import compare_on_own_data
from server_app.report import write_report
from server_app.results import store_results, whole_summary
from server_app.run_folder import OnRound, RunFolder, claim, fresh_folder, is_finished
from server_app.scores.printed import describe
from server_app.scores.testing import count_hits
from server_app.summary import Tested, facts_of
from server_app.upkeep.comparison import compare
from server_app.upkeep.errands import Made, TrainCandidate, Visit, read_errand
from server_app.upkeep.visit import visit

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    show_log()
    config = {key: value for key, value in context.run_config.items() if value != ""}
    out, resume = config.pop("out", None), config.pop("resume", False) is True
    errand = read_errand(str(config.pop("errand"))) if "errand" in config else None
    try:
        settings = settings_from_run_config(config)
        if isinstance(errand, Visit):
            return visit(grid, settings, errand)
        folder = Path(str(out)).expanduser().resolve() if out else fresh_folder()
        log.info("%s", describe(conduct(grid, settings, folder, resume=resume, errand=errand)))
    except FedweaveError as error:
        log.info("Error: %s", error)
        raise error.with_traceback(None) from None


def settings_from_run_config(config: Mapping[str, Any]) -> Settings:
    """Defaults, then `experiment`, then the JSON in `settings`, then the shortcut keys."""
    shortcuts = dict(config)
    experiment, resolved = shortcuts.pop("experiment", None), shortcuts.pop("settings", "{}")
    return load_settings(experiment, json.loads(resolved) | shortcuts)


def conduct(
    grid: Grid,
    settings: Settings,
    path: Path,
    *,
    resume: bool,
    errand: TrainCandidate | None = None,
    on_round: OnRound | None = None,
) -> dict[str, Any]:
    """Run over any Grid, fill the folder at `path`, and return the summary."""
    lineage, current = (errand.lineage, errand.current) if errand else (None, None)
    with claim(path, settings, resume=resume) as folder, _without_flower_round_logs():
        log.info("Run folder: %s", path)
        requests = Requests(grid, folder.as_begun(settings), folder.read_split(), lineage=lineage)
        summary = whole_summary(folder)
        if summary and is_finished(summary, settings):
            log.info("This run is finished already.")
            write_report(path)
        elif requests.settings.is_private:
            from server_app.privacy.run import run_privately

            model, summary = run_privately(requests, folder)
            store_results(model, summary, folder)
        else:
            tested = _train(requests, folder, on_round, current)
            if folds := [
                _run_fold(grid, *run, on_round) for run in fold_runs(requests.settings, path)
            ]:
                tested = with_pooled_scores(tested, folds)
            store_results(tested.model, summary := tested.summary(), folder)
        if lineage and current and not requests.settings.is_private:
            compare(requests, current, Made(folder=path, run=lineage.run))
        elif not lineage and hosting_in(summary).keeps_model:
            deliver_final_model(requests, folder)
        return summary


def _train(
    requests: Requests, folder: RunFolder, on_round: OnRound | None, current: Made | None = None
) -> Tested:
    """Where devices have a `current` model, they get nothing that has not been compared with it."""
    if requests.settings.privacy_unit != "device":
        log.warning("This run is not private: `privacy-unit` needs `privacy-epsilon`.")
    requests.greet()  # the nodes read their data while torch loads here
    from server_app.opening import open_run
    from server_app.rounds import Rounds

    run = open_run(requests, folder, RunFolder(current.folder).read_split() if current else None)
    fleet = run.summation.fleet
    if run.state.round == 0 and run.state.model.start.closed_form and not current:
        deliver_first_model(fleet, folder, run.state.model.to_file())
    best = Rounds(run, on_round).train()
    counts = count_hits(best.model, run.state.notes.left_out, run.summation)
    own_data = compare_on_own_data(best.model, run.state.notes.left_out, fleet)["own_data"]
    expect_final_model(fleet, folder, best.model.to_file())
    return Tested(best.model, fleet.devices, facts_of(run.state, best, fleet), counts, own_data)


def _run_fold(grid: Grid, settings: Settings, path: Path, on_round: OnRound | None) -> Tested:
    """A fold that is finished already resumes after its last round, and is only tested again."""
    log.info(
        "Cross-validation: fold %s of %s, in %s.", (settings.fold or 0) + 1, settings.folds, path
    )
    with claim(path, settings, resume=True) as folder:
        of_fold = on_round and (lambda line: on_round(line | {"fold": settings.fold}))
        tested = _train(Requests(grid, settings), folder, of_fold)
        store_results(tested.model, tested.summary(), folder)
        return tested


@contextmanager
def _without_flower_round_logs() -> Iterator[None]:
    flower = logging.getLogger("flwr")
    level = flower.level
    flower.setLevel(logging.WARNING)
    try:
        yield
    finally:
        flower.setLevel(level)

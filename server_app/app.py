"""The ServerApp: one run, from greeting the nodes to the report."""

import json
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from fedweave_core.errors import FedweaveError
from fedweave_core.experiment import load_settings
from fedweave_core.paths import write_atomically
from fedweave_core.progress import log, show_log
from fedweave_core.settings import Settings
from fedweave_core.stored.model_file import FORMAT_VERSION, encode_stored
from fedweave_core.stored.run_layout import DELIVERED, MODEL_FILE, SUMMARY
from server_app.delivery import deliver_final_model
from server_app.nodes.fleet import assemble
from server_app.nodes.hosting import REAL, SIMULATED
from server_app.nodes.requests import Requests
from server_app.report import write_report
from server_app.run_folder import RunFolder, claim, fresh_folder
from server_app.scoring import describe, score_model
from server_app.selection import overall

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
        requests = Requests(grid, settings)
        summary = folder.read_json(SUMMARY)
        if summary and summary["rounds"] == settings.rounds and (path / MODEL_FILE).exists():
            log.info("This run is finished already.")
        else:
            summary = _train(requests, folder)
        write_report(path)
        if (SIMULATED if summary["simulated"] else REAL).keeps_model:
            deliver_final_model(requests, folder)
        return summary


def _train(requests: Requests, folder: RunFolder) -> dict[str, Any]:
    requests.greet()  # the nodes read their data while torch loads here
    from server_app.opening import begin, resume
    from server_app.rounds import Rounds
    from server_app.start.builder import StartBuilder

    saved, statistics = folder.checkpoints.load(), folder.checkpoints.load_statistics()
    earlier = saved.model if saved else statistics
    fleet = assemble(requests, earlier.spec if earlier else None)
    log.info(
        "%d devices, %d classes, modalities: %s.",
        len(fleet.available),
        len(fleet.spec.classes),
        ", ".join(fleet.spec.modalities),
    )
    builder = StartBuilder(fleet, folder.checkpoints, statistics)
    state = resume(saved, fleet, folder) if saved else begin(fleet, builder)
    best, notes = Rounds(fleet, folder, builder, state).train(), state.notes
    validation = overall(best.validation)
    summary = {
        "format_version": FORMAT_VERSION,
        "rounds": fleet.settings.rounds,
        "best_round": best.round,
        "start": "closed-form" if best.model.start.closed_form else "random",
        "simulated": fleet.hosting.simulated,
        "val_accuracy": validation.accuracy if validation.samples else None,
        "val_macro_f1": validation.macro_f1 if validation.samples else None,
        "start_val_macro_f1": notes.start_val_macro_f1,
        "privacy": notes.privacy and asdict(notes.privacy),
        "msa_weights": {
            model: {source: weight / sum(totals.values()) for source, weight in totals.items()}
            for model, totals in notes.msa_weights.items()
        },
        **score_model(best.model, fleet),
    }
    (folder.path / DELIVERED).unlink(missing_ok=True)
    write_atomically(folder.path / MODEL_FILE, encode_stored(best.model.to_packet()))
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

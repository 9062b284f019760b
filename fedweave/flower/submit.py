"""Submit a run to Flower, show its log, and tell whether it succeeded."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedweave.flower.app_bundle import build_app
from fedweave_core.errors import RunError
from fedweave_core.progress import log
from fedweave_core.quiet import silence_flower
from fedweave_core.settings import Settings

if TYPE_CHECKING:
    from fedweave.flower.control_api import ControlApi

OnLine = Callable[[], None]  # called whenever the log moves on

_FOLDER_LINE = re.compile(r"Run folder: (.+)")
_FLOWER_PREAMBLE = re.compile(r"^\w+ failed with exception: ")


def submit(
    settings: Settings,
    connection: str,
    *,
    out: Path | None,
    resume: bool,
    on_line: OnLine | None = None,
) -> Path:
    """Run on a SuperLink connection, or on a private simulation for `local`.

    Returns the run folder, which is on the link's machine.
    """
    silence_flower()
    from fedweave.flower.control_api import link_at, link_named
    from fedweave.flower.local_superlink import local_superlink, simulation_size

    config = run_config(settings, out=out, resume=resume)
    if connection == "local":
        size = simulation_size()
        with local_superlink() as address, link_at(address) as link:
            return follow(link, link.start(build_app(), config, size), on_line)
    with link_named(connection) as link:
        run_id = link.start(build_app(), config)
        try:
            return follow(link, run_id)
        except KeyboardInterrupt:
            log.warning("The run goes on. To end it: flwr stop %d %s", run_id, connection)
            raise


def run_config(settings: Settings, *, out: Path | None, resume: bool) -> dict[str, Any]:
    """Flower's run config for resolved settings."""
    return {"settings": json.dumps(settings.plain()), "out": str(out or ""), "resume": resume}


def follow(link: "ControlApi", run_id: int, on_line: OnLine | None = None) -> Path:
    """Show a run's log until it ends, and return its folder. Raises RunError if it failed."""
    if not (folder := show_to_the_end(link, run_id, on_line)):
        raise RunError(f"Run {run_id} completed, but its log does not name a run folder.")
    return folder


def show_to_the_end(link: "ControlApi", run_id: int, on_line: OnLine | None = None) -> Path | None:
    """As `follow`, for a run that need not have a folder."""
    folder, explained = None, False
    for line in link.log(run_id):
        # After an error that the ServerApp has explained comes only Flower's traceback of it.
        explained |= line.startswith("Error: ")
        if not explained and not line.startswith("Successfully installed"):
            log.info("%s", line)
        if not folder and (found := _FOLDER_LINE.search(line)):
            folder = Path(found[1])
        if on_line:
            on_line()
    if failure := link.failure(run_id):
        reason = _FLOWER_PREAMBLE.sub("", failure)
        raise RunError(reason if explained else f"The run failed: {reason}")
    return folder

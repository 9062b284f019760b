"""Keep a fleet's run going: submit it, resume it after any fault, and deliver its model."""

import hashlib
import time
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from filelock import FileLock, Timeout

from fedweave.deployment.devices import fleet_link, sync_registrations
from fedweave.deployment.record import FleetError, read_fleet
from fedweave.deployment.runs import CURRENT_RUN, delivered, finished_rounds, read_summary
from fedweave.flower.app_bundle import build_app
from fedweave.flower.control_api import ControlApi
from fedweave.flower.submit import follow, run_config
from fedweave_core.errors import RunError
from fedweave_core.experiment import load_settings, read_yaml
from fedweave_core.progress import log
from fedweave_core.protocol.policy import check_deployable
from fedweave_core.schema import setting_name
from fedweave_core.settings import Settings
from fedweave_core.stored.run_layout import SETTINGS
from server_app.run_folder import changeable, is_finished

POLL_SECONDS = 2
LONGEST_PAUSE = 300


@dataclass(frozen=True)
class SupervisedRun:
    """The run that a supervisor keeps going."""

    settings: Settings
    out: Path
    awaits_everyone: bool

    def awaited(self, online: set[str], registered: set[str]) -> str | None:
        """What must happen before a submission is of use. None if it is of use now."""
        if is_finished(read_summary(self.out), self.settings):
            if online - (done := delivered(self.out)):
                return None
            absent = ", ".join(sorted(registered - done))
            return f"The model awaits {absent}." if absent else "Every device has the model."
        if self.awaits_everyone and not finished_rounds(self.out) and registered - online:
            absent = ", ".join(sorted(registered - online))
            return f"Waiting for {absent}. To start without, set `min-nodes` in the experiment."
        if len(online) < self.settings.min_nodes:
            return f"{len(online)} of the {self.settings.min_nodes} devices needed are online."
        return None


def supervise(folder: Path) -> NoReturn:
    """Run until stopped. The experiment is read once, so an edit counts from the next start."""
    try:
        with FileLock(folder / "supervisor.lock", blocking=False):
            _supervise(folder, plan_run(folder))
    except Timeout:
        raise FleetError(f"{folder} is already supervised, as by fedweave-run.service.") from None


def plan_run(folder: Path) -> SupervisedRun:
    """What the user wrote names the run, so an upgrade with other defaults does not restart it."""
    experiment = read_fleet(folder).experiment
    settings = load_settings(experiment)
    check_deployable(settings)
    written = {setting_name(key): value for key, value in read_yaml(experiment).items()}
    free = changeable(settings)
    identity = [(key, written[key]) for key in sorted(written.keys() - free)]
    digest = hashlib.sha256(repr(identity).encode()).hexdigest()[:8]
    current = folder / CURRENT_RUN
    out = current.with_name(f"{experiment.stem}-{digest}")
    if (out / SETTINGS).exists():
        settings = load_settings(out / SETTINGS, {key: settings.plain().get(key) for key in free})
    current.parent.mkdir(exist_ok=True)
    current.unlink(missing_ok=True)
    current.symlink_to(out.name)
    return SupervisedRun(settings, out, awaits_everyone="min-nodes" not in written)


def _supervise(folder: Path, job: SupervisedRun) -> NoReturn:
    app, config = build_app(), run_config(job.settings, out=job.out, resume=True)
    pause, last_news = POLL_SECONDS, None
    while True:
        before, submitted = (finished_rounds(job.out), delivered(job.out)), False
        try:
            with fleet_link(folder, read_fleet(folder)) as link:
                sync_registrations(folder, link)
                _stop_leftovers(link, job.out.parent)
                nodes = link.nodes()
                online = {node.name for node in nodes if node.status == "online"}
                news = job.awaited(online, {node.name for node in nodes})
                if submitted := not news:
                    follow(link, link.start(app, config))
        except RunError as error:
            news = str(error)
        if news and news != last_news:
            log.info("%s", news)
        last_news = news
        in_vain = submitted and before == (finished_rounds(job.out), delivered(job.out))
        pause = min(2 * pause, LONGEST_PAUSE) if in_vain else POLL_SECONDS
        time.sleep(pause)


def _stop_leftovers(link: ControlApi, runs: Path) -> None:
    """End our runs that nobody follows, which a crash or a restart leaves behind."""
    for run in link.active_runs():
        if "out" in run.override_config and Path(run.override_config["out"].string).parent == runs:
            link.stop(run.run_id)

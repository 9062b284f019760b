"""Keep a fleet going: submit what the planner asks for, and try again after any fault."""

import time
from concurrent.futures import wait
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from filelock import FileLock, Timeout

from fedweave.deployment.devices import fleet_link, stop_runs, sync_registrations
from fedweave.deployment.planner import Job, Planner
from fedweave.deployment.record import SUPERVISOR_LOCK, FleetError, read_fleet
from fedweave.deployment.runs import finished_rounds
from fedweave.deployment.status.page import StatusPage
from fedweave.deployment.versions.store import NEWS
from fedweave.deployment.visits import Node
from fedweave.flower.app_bundle import build_app
from fedweave.flower.control_api import ControlApi
from fedweave.flower.submit import show_to_the_end
from fedweave_core.background import in_background
from fedweave_core.errors import FedweaveError, RunError
from fedweave_core.paths import write_atomically
from fedweave_core.progress import log
from server_app.upkeep.errands import Visit

POLL_SECONDS = 2
LONGEST_PAUSE = 300


def supervise(folder: Path) -> NoReturn:
    """Run until stopped."""
    try:
        # `deploy status` takes the lock for a moment, to see whether it is held.
        with FileLock(folder / SUPERVISOR_LOCK, timeout=POLL_SECONDS):
            _Supervisor(folder).run()
    except Timeout:
        raise FleetError(f"{folder} is already supervised, as by fedweave-run.service.") from None


class _Supervisor:
    def __init__(self, folder: Path) -> None:
        self.folder, self.planner, self.page = folder, Planner(folder), StatusPage(folder)
        self._app, self._news = build_app(), ""
        self._pause, self._failed, self._retry_at = POLL_SECONDS, (Path(), 0), 0.0

    def run(self) -> NoReturn:
        while True:
            try:
                with fleet_link(self.folder, read_fleet(self.folder)) as link:
                    sync_registrations(self.folder, link)
                    stop_runs(self.folder, link)  # that a crash or a restart has left behind
                    job = self.planner.next_job(_nodes(link))
                    if isinstance(job, str):
                        self._tell(job)
                    elif not self._must_pause(job):
                        self._carry_out(job, link)
                        continue
            except (FedweaveError, OSError) as error:
                self._tell(str(error))
            self.page.update()
            time.sleep(POLL_SECONDS)

    def _must_pause(self, job: Job) -> bool:
        """A run that keeps failing is tried ever more rarely. Visits have their own pauses."""
        return self._failed == (job.out, job.revision) and time.monotonic() < self._retry_at

    def _carry_out(self, job: Job, link: ControlApi) -> None:
        before, training = finished_rounds(job.out), not isinstance(job.errand, Visit)
        if training:
            self._tell(f"Training the next version in {job.out.relative_to(self.folder)}.")
        try:
            self._follow(job, link, link.start(self._app, job.config))
        except RunError:
            if training:
                in_vain = self._failed[0] == job.out and finished_rounds(job.out) == before
                self._pause = min(2 * self._pause, LONGEST_PAUSE) if in_vain else POLL_SECONDS
                self._failed = (job.out, job.revision)
                self._retry_at = time.monotonic() + self._pause
            raise
        finally:
            self.planner.finish(job)

    def _follow(self, job: Job, link: ControlApi, run_id: int) -> None:
        """Show the run's log, and meanwhile watch for anything that is more urgent."""

        def show() -> None:
            with fleet_link(self.folder, read_fleet(self.folder)) as own_link:
                show_to_the_end(own_link, run_id)

        ending = in_background(show)
        while not wait([ending], POLL_SECONDS).done:
            self.page.update()
            if self.planner.is_overtaken(job, _nodes(link)):
                log.info("Breaking off, as the devices must be visited first.")
                return stop_runs(self.folder, link)
        return ending.result()

    def _tell(self, news: str) -> None:
        """In the log, and for `deploy status`."""
        if news != self._news:
            self._news = news
            log.info("%s", news)
            with suppress(OSError):
                write_atomically(self.folder / NEWS, news.encode(errors="replace"))


def _nodes(link: ControlApi) -> list[Node]:
    return [
        Node(node.node_id, node.name, node.status == "online", node.last_activated_at)
        for node in link.nodes()
    ]

"""What a fleet's server does next. It needs no link, and all that it decides is on disk."""

from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from fedweave.deployment.experiment import Experiment
from fedweave.deployment.record import read_fleet
from fedweave.deployment.runs import RUNS, delivered, has_begun, read_summary
from fedweave.deployment.versions import schedule
from fedweave.deployment.versions.forgetting import delete_forgotten_runs
from fedweave.deployment.versions.gate import contest_of, objection, private_objection
from fedweave.deployment.versions.history import History, PlannedRun, Version
from fedweave.deployment.versions.store import (
    REPORTS,
    add_version,
    check_whole,
    is_whole,
    locked_history,
    made,
    prune,
    read_history,
)
from fedweave.deployment.visits import Node, Visits, is_in_order
from fedweave.flower.submit import run_config
from fedweave_core.progress import log
from fedweave_core.protocol.lineage import Lineage
from fedweave_core.score_text import named
from fedweave_core.settings import Settings
from fedweave_core.stored.run_layout import DELIVERED, SETTINGS
from server_app.run_folder import RunFolder, is_finished, resumed_settings, stored_settings
from server_app.upkeep.comparison import read_comparison
from server_app.upkeep.errands import Errand, TrainCandidate, Visit
from server_app.upkeep.reports import Report, read_reports

ASKED_PATIENCE = 60.0  # seconds that a refresh on request waits for absent devices


@dataclass(frozen=True)
class Job:
    """A Flower run to submit."""

    errand: Errand
    settings: Settings
    out: Path
    revision: int  # of the history that it follows from
    nodes: list[Node]

    @property
    def config(self) -> dict[str, Any]:
        config = run_config(self.settings, out=self.out, resume=True)
        return config | {"errand": self.errand.model_dump_json()}


class Planner:
    """The experiment is read once, so an edit counts from the supervisor's next start."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.experiment = folder, Experiment.read(read_fleet(folder).experiment)
        self._visits = Visits(self.experiment.settings.refresh_hours)

    def next_job(self, nodes: list[Node]) -> Job | str:
        """Or else a sentence on what the fleet is waiting for."""
        delete_forgotten_runs(self.folder)
        members = {node.name for node in nodes}
        reports = {n: r for n, r in read_reports(self.folder / REPORTS).items() if n in members}
        with locked_history(self.folder) as history:
            self._record_finished_run(history, members)
            self._plan_run(history, reports)
            prune(self.folder, history)
        if history.current:
            check_whole(self.folder, history.current)
        if visit := self._visit(history, nodes):
            return visit
        if history.run and not self._is_recorded(history.run):
            return self._training(history, history.run, nodes)
        assert history.current
        behind = sorted(members - self._holders(history.current))
        return f"The model awaits {named(behind)}." if behind else "Every device has the model."

    def is_overtaken(self, job: Job, nodes: list[Node]) -> bool:
        """An order of the operator's, or a device without the current model, waits for no run."""
        history = read_history(self.folder)
        if history.revision != job.revision:
            return True
        if isinstance(job.errand, Visit) or not history.current:
            return False
        unvisited = {node.name for node in self._visits.unvisited(nodes, history.revision)}
        return bool(unvisited - self._holders(history.current))

    def finish(self, job: Job) -> None:
        """Whether or not it succeeded."""
        history = read_history(self.folder)
        if not isinstance(job.errand, Visit) or not history.current:
            return
        self._visits.note(job.nodes, job.revision, self._in_order(history.current, job.nodes))
        for name, version in {version.run: version for version in history.versions}.items():
            run, holders = self.folder / RUNS / name, self._holders(version)
            if run.exists() and delivered(run) != holders:
                RunFolder(run).write_json(DELIVERED, sorted(holders))

    def settings_of(self, run: PlannedRun) -> Settings:
        """A run keeps the defaults that it began with."""
        out, settings = self.folder / RUNS / run.name, self.experiment.settings
        return resumed_settings(out, settings) if (out / SETTINGS).exists() else settings

    def _is_recorded(self, run: PlannedRun) -> bool:
        rounds = run.recorded_rounds
        return rounds is not None and is_finished({"rounds": rounds}, self.settings_of(run))

    def _record_finished_run(self, history: History, members: set[str]) -> None:
        """Make a version of it, and make that current unless the gate objects."""
        run, current = history.run, history.current
        if not run or self._is_recorded(run):
            return
        out = self.folder / RUNS / run.name
        comparison = read_comparison(out, current.sha256) if current else None
        summary, settings = read_summary(out), self.settings_of(run)
        if not is_finished(summary, settings) or (
            current and not (comparison or settings.is_private)
        ):
            return
        version = add_version(self.folder, history, run)
        if current and comparison:
            unusable = {device.name for device in comparison.devices} - set(version.contributors)
            version.missed = sorted(unusable.union(version.missed))
            version.contest = contest_of(comparison, current)
            version.held_back = objection(version, current, version.contest, members)
        elif current:
            version.held_back = private_objection(version, current, summary["privacy"], members)
        if current and history.rolled_back and not version.held_back:
            version.held_back = f"The fleet has been rolled back to version {current.number}."
        if version.held_back:
            log.warning("Version %d is held back. %s", version.number, version.held_back)
        else:
            log.info("Version %d is now the current one.", version.number)
            history.make_current(version)

    def _plan_run(self, history: History, reports: dict[str, Report]) -> None:
        """Name a new run if one is due. It replaces any that is stuck."""
        experiment, now, run = self.experiment, datetime.now(UTC), history.run
        patience: float | None = ASKED_PATIENCE
        if not history.runs_planned or (not history.last_number and not run):
            cause = "the first run"
        elif history.experiment != experiment.name:
            cause, history.rolled_back = "an edited experiment", False
        elif history.refresh_asked or not (run or history.current):
            cause = history.refresh_asked or "no current version"
        elif run and not self._is_recorded(run):
            if run.recorded_rounds is None:
                return
            cause = run.cause = "more rounds"
            if self._can_go_on(run, reports):
                return
        elif cause := schedule.cause_to_refresh(
            self._whole(history), reports, experiment.settings, now
        ):
            patience = 3600 * experiment.settings.refresh_hours
        else:
            return
        if not history.last_number and not history.refresh_asked:
            patience = None

        name = self._next_run_name(history)
        others = [path for path in (self.folder / RUNS).glob("*") if path.resolve().name != name]
        repeats = bool(history.last_number) or history.has_forgotten or any(map(has_begun, others))
        history.run = PlannedRun(
            name=name, time=now, cause=cause, patience=patience, repeats=repeats
        )
        history.experiment, history.refresh_asked = experiment.name, ""
        if not (self.folder / RUNS / name).exists():
            history.own_runs.append(name)

    def _next_run_name(self, history: History) -> str:
        """The first may take up a run made by hand. No later one takes up an earlier model."""
        history.runs_planned += 1
        if history.runs_planned == 1:
            return self.experiment.name
        name = f"{self.experiment.name}-{history.runs_planned}"
        return self._next_run_name(history) if (self.folder / RUNS / name).exists() else name

    def _can_go_on(self, run: PlannedRun, reports: dict[str, Report]) -> bool:
        """A finished run keeps its row weights, so counting other rows would give those away."""
        counts = [own.changes for own in reports.values() if own.changes_since == run.name]
        changed = any(own and own.changed for own in counts)
        return has_begun(self.folder / RUNS / run.name) and not changed

    def _training(self, history: History, run: PlannedRun, nodes: list[Node]) -> Job | str:
        out, settings = self.folder / RUNS / run.name, self.settings_of(run)
        absent = {node.name for node in nodes if not node.online}
        waits = self.experiment.awaits_everyone and not has_begun(out)
        if waits and (reason := schedule.awaited(run, absent, datetime.now(UTC))):
            return reason
        needed, online = schedule.nodes_needed(run, settings, len(nodes)), len(nodes) - len(absent)
        if online < needed:
            return f"{online} of the {needed} devices needed are online."
        errand = TrainCandidate(
            lineage=Lineage(run=run.name, repeats=run.repeats),
            current=history.current and made(self.folder, history.current),
        )
        settings = settings.model_copy(update={"min_nodes": needed})
        return Job(errand, settings, out, history.revision, nodes)

    def _visit(self, history: History, nodes: list[Node]) -> Job | None:
        if not (current := history.current):
            return None
        if not (due := self._visits.due(nodes, history.revision, self._in_order(current, nodes))):
            return None
        runs = [version.run for version in history.versions]
        errand = Visit(
            names={node.id: node.name for node in due},
            current=made(self.folder, current),
            newest=made(self.folder, self._whole(history).versions[-1]),
            runs=[*runs, history.run.name] if history.run else runs,
            models=[v.sha256 for v in history.versions] if history.has_forgotten else None,
            reports=self.folder / REPORTS,
        )
        return Job(errand, self.experiment.settings, errand.current.folder, history.revision, due)

    def _whole(self, history: History) -> History:
        """Without its damaged versions, against which no device can count its changes."""
        versions = [version for version in history.versions if is_whole(self.folder, version)]
        return history.model_copy(update={"versions": versions})

    def _in_order(self, current: Version, nodes: list[Node]) -> dict[str, bool]:
        reports = read_reports(self.folder / REPORTS)
        personal = stored_settings(made(self.folder, current).folder).personal
        return {
            node.name: is_in_order(reports.get(node.name), current.sha256, personal=personal)
            for node in nodes
        }

    def _holders(self, version: Version) -> set[str]:
        reports = read_reports(self.folder / REPORTS)
        return {name for name, report in reports.items() if report.sha256 == version.sha256}

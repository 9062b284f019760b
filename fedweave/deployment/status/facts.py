"""Gather what the server knows of its fleet. `deploy status --json` prints just this."""

from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock, Timeout
from flwr.proto.node_pb2 import NodeInfo
from pydantic import BaseModel

from fedweave.deployment.devices import fleet_link
from fedweave.deployment.keys import days_left
from fedweave.deployment.record import SUPERVISOR_LOCK, read_fleet
from fedweave.deployment.runs import RUNS, finished_rounds, read_if_sound, read_summary
from fedweave.deployment.versions.history import History, Version
from fedweave.deployment.versions.store import NEWS, REPORTS, is_whole, made, read_history
from fedweave_core.errors import RunError
from fedweave_core.protocol.privacy.spending import Spending
from fedweave_core.score_text import named
from fedweave_core.stored.run_layout import FIRST_MODEL
from server_app.run_folder import stored_settings
from server_app.upkeep.reports import Report, read_reports

_CONNECTIONS = {"registered": "never connected"}


class DeviceStatus(BaseModel):
    """All but the connection is the device's own word."""

    name: str
    light: bool  # it leaves the rounds to the others
    connection: str
    last_contact: datetime | None
    version: int | None
    sha256: str | None  # of its model; "" if it has none, None if it has never said
    up_to_date: bool
    first_model: bool  # it holds the start of a run that has not finished
    personalised: bool
    model_made: datetime | None
    test_samples: int | None  # its own, with the scores of the version that it holds
    accuracy: float | None
    macro_f1: float | None
    personal_accuracy: float | None
    changed_samples: int | None  # since the newest version
    privacy: Spending | None  # from its own ledger
    problem: str | None


class Status(BaseModel):
    """`docs/operating.md` describes the keys."""

    format_version: int = 1
    time: datetime
    server: str
    certificate_days: int
    experiment: Path
    link: bool  # whether it answers
    supervised: bool
    running: bool
    news: str
    run: Path | None
    rounds: int
    current: int | None
    rolled_back: bool
    versions: list[Version]
    damaged: list[int]  # versions whose files are missing or have changed
    left_out: list[str]
    devices: list[DeviceStatus]

    @property
    def current_version(self) -> Version | None:
        return next((v for v in self.versions if v.number == self.current), None)


def gather_status(folder: Path) -> Status:
    fleet, history = read_fleet(folder), read_history(folder)
    nodes: dict[str, NodeInfo] | None = None
    try:
        with fleet_link(folder, fleet) as link:
            nodes, running = {node.name: node for node in link.nodes()}, bool(link.active_runs())
    except RunError:
        running = False
    run = (folder / RUNS / history.run.name).resolve() if history.run else None
    reports = read_reports(folder / REPORTS)
    first = (run and not history.current and read_if_sound(run, FIRST_MODEL)) or {}
    reports |= {name: Report(sha256=first["sha256"]) for name in first.get("devices", [])}
    reports = {name: reports.get(name, Report()) for name in sorted(fleet.devices)}
    held = {report.sha256 for report in reports.values()}
    scores = {v.number: _scores(folder, v) for v in history.versions if v.sha256 in held}
    supervised = is_supervised(folder)
    return Status(
        time=datetime.now(UTC).replace(microsecond=0),
        server=fleet.public_address(fleet.port),
        certificate_days=days_left((folder / "server.crt").read_bytes()),
        experiment=fleet.experiment,
        link=nodes is not None,
        supervised=supervised,
        running=running,
        news=(folder / NEWS).read_text("utf-8") if supervised and (folder / NEWS).exists() else "",
        run=run,
        rounds=finished_rounds(run) if run else 0,
        current=history.current_number,
        rolled_back=history.rolled_back,
        versions=history.versions,
        damaged=[v.number for v in history.versions if not is_whole(folder, v)],
        left_out=_left_out(folder, history, reports),
        devices=[
            _device(name, own, nodes, history, scores, first=name in first.get("devices", []))
            for name, own in reports.items()
        ],
    )


def is_supervised(folder: Path) -> bool:
    if not (lock := folder / SUPERVISOR_LOCK).exists():
        return False
    try:
        with FileLock(lock, blocking=False):
            return False
    except Timeout:
        return True


Scores = dict[str, dict[str, float | None]]  # by device


def _scores(folder: Path, version: Version) -> Scores:
    summary = read_summary(made(folder, version).folder)
    scores: Scores = {device["name"]: dict(device) for device in summary.get("devices", [])}
    for device in (summary.get("own_data") or {}).get("devices", []):
        personal = (device["personal"] or {}).get("accuracy")
        scores.setdefault(device["name"], {})["personal_accuracy"] = personal
    return scores


def _device(
    name: str,
    report: Report,
    nodes: dict[str, NodeInfo] | None,
    history: History,
    scores: dict[int, Scores],
    first: bool,
) -> DeviceStatus:
    node, version = (nodes or {}).get(name), history.with_hash(report.sha256)
    connection = node.status if node else "unknown" if nodes is None else "not registered yet"
    own = scores[version.number].get(name, {}) if version else {}
    counted = history.versions and report.changes_since == history.versions[-1].run
    problem, changes = report.problem, report.changes
    if report.sha256 and not version and history.has_forgotten and not (problem or first):
        problem = "The model there is not one of the versions, and may contain a forgotten device"
    return DeviceStatus(
        name=name,
        light=report.light,
        connection=_CONNECTIONS.get(connection, connection),
        last_contact=max(filter(None, [report.time, node and _last_heard(node)]), default=None),
        version=version.number if version else None,
        sha256=report.sha256,
        up_to_date=bool(version) and version is history.current,
        first_model=first,
        personalised=report.personalised,
        model_made=version.time if version else None,
        test_samples=own.get("test_samples"),  # type: ignore[arg-type]
        accuracy=own.get("accuracy"),
        macro_f1=own.get("macro_f1"),
        personal_accuracy=own.get("personal_accuracy") if report.personalised else None,
        changed_samples=changes.changed if changes and counted and not changes.problem else None,
        privacy=report.privacy,
        problem=problem or None,
    )


def _last_heard(node: NodeInfo) -> datetime | None:
    if node.status == "online":
        return datetime.now(UTC).replace(microsecond=0)
    return datetime.fromisoformat(node.last_deactivated_at) if node.last_deactivated_at else None


def _left_out(folder: Path, history: History, reports: dict[str, Report]) -> list[str]:
    """Sentences on what the current version lacks, or still holds."""
    if not (current := history.current):
        return []
    newest, whole = history.versions[-1], is_whole(folder, current)
    modalities = stored_settings(made(folder, current).folder).modalities if whole else {}
    counted = [r.changes for r in reports.values() if r.changes_since == newest.run]
    gaps = {
        "Classes with too few samples": current.left_out_classes,
        f"Classes that only version {newest.number} has": set(newest.classes)
        - set(current.classes),
        "Sensors that no device trained with": modalities.keys() - set(current.sensors),
        "Devices whose data is not in it": reports.keys() - set(current.contributors),
        "Devices that came late or dropped out": set(current.contributors) - current.teachers,
        "Removed devices whose data is still in it": set(current.contributors) - reports.keys(),
    }
    sentences = [f"{what}: {named(sorted(names))}." for what, names in gaps.items() if names]
    if any(changes and changes.novel for changes in counted):
        sentences.append("New samples have a class or a sensor that no version has learned yet.")
    return sentences

"""Bring devices to the fleet's current model, and write down what each says."""

from collections.abc import Mapping
from datetime import UTC, datetime

from flwr.serverapp import Grid

from fedweave_core.protocol.messages.changes import CountChanges
from fedweave_core.protocol.messages.inquire import Holding, Inquire
from fedweave_core.settings import Settings
from fedweave_core.stored.model_file import StoredModel
from server_app.delivery import bring_up_to_date
from server_app.nodes.requests import Requests
from server_app.run_folder import RunFolder, resumed_settings, stored_settings
from server_app.upkeep.errands import Visit
from server_app.upkeep.reports import Report, read_reports, update_reports


def visit(grid: Grid, settings: Settings, errand: Visit) -> None:
    """`settings` give the timeouts. All else is as it was when the model was made."""
    folder, earlier = RunFolder(errand.current.folder), read_reports(errand.reports)
    private, settings = settings.is_private, resumed_settings(folder.path, settings)
    requests = Requests(grid, settings, folder.read_split(), only=errand.names.keys())
    reports = {node: earlier.get(name, Report()) for node, name in errand.names.items()}
    inquiry = Inquire(personal=settings.personal, runs=errand.runs, models=errand.models)

    def write_down() -> None:
        update_reports(errand.reports, {errand.names[node]: own for node, own in reports.items()})

    holdings: Mapping[int, Holding] = {}
    for holdings in bring_up_to_date(requests, folder, inquiry):
        for node, report in reports.items():
            _take_word(report, errand.names[node], holdings.get(node), requests.problem_of(node))
        write_down()

    if private or settings.is_private or stored_settings(errand.newest.folder).is_private:
        return  # a count of changes would show single samples
    since = errand.newest.origin(StoredModel.read(errand.newest.folder))
    changes = requests.ask(dict.fromkeys(holdings, CountChanges(since=since)), quorum=1)
    for node in holdings:
        report = reports[node]
        report.changes, report.changes_since = changes.get(node), since.run
        problem = report.changes.problem if report.changes else requests.problem_of(node)
        if problem and not holdings[node].problem:
            report.problem = f"It cannot read its data: {problem}"
    write_down()


def _take_word(report: Report, name: str, holding: Holding | None, problem: str) -> None:
    if not holding:
        report.problem = f"It did not answer: {problem or 'it went offline'}"
        return
    report.time, report.sha256 = datetime.now(UTC), holding.sha256
    report.personalised, report.problem = holding.personalised, problem or holding.ledger_problem
    report.privacy = holding.privacy
    report.light = holding.light
    if holding.problem:
        report.problem = f"It keeps its model, as the current one fails there: {holding.problem}"
    elif holding.name != name:
        report.problem = f"It calls itself '{holding.name}'. Set `name` in its node.toml to {name}"

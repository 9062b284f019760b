"""What `fedweave deploy status` and `deploy models` print."""

from collections.abc import Iterator, Sequence

from fedweave.deployment.status.facts import Status
from fedweave.deployment.status.tables import (
    age,
    alerts,
    device_cells,
    score,
    version_cells,
    version_notes,
    without_empty_columns,
)
from fedweave.deployment.versions.history import History


def describe(status: Status) -> Iterator[str]:
    """Lines on the server, the model and each device."""
    days = status.certificate_days
    yield f"Server:      {status.server}"
    yield f"Certificate: {f'{days} days left' if days >= 0 else 'expired'}"
    yield f"Experiment:  {status.experiment}"
    if status.run:
        yield f"Run:         {status.run}"
        yield f"Rounds done: {status.rounds}"
    if version := status.current_version:
        yield f"Version:     {version.number}, made {age(version.time, status.time)}"
        yield f"Macro-F1:    {score(version.macro_f1, version.test_samples) or 'n/a'}"
    yield f"Running now: {'yes' if status.running else 'no'}"
    if status.news:
        yield f"Supervisor:  {_printable(status.news)}"
    yield f"Devices:     {len(status.devices)}"
    yield from (f"  {line}" for line in _table([device_cells(d, status) for d in status.devices]))
    for title, lines in (("Left out of the model", status.left_out), ("Note", alerts(status))):
        if lines:
            yield f"{title}:"
            yield from (f"  {_printable(line)}" for line in lines)


def list_versions(history: History) -> Iterator[str]:
    """Newest first."""
    if not (versions := history.versions[::-1]):
        yield "The fleet has no version yet."
        return
    headings, *rows = _table([version_cells(own, history.current_number) for own in versions])
    yield headings
    for version, row in zip(versions, rows, strict=True):
        yield row
        yield from (f"    {_printable(note)}" for note in version_notes(version))
    yield "The model, settings and report of each are in the fleet folder's versions/NUMBER."


def _table(rows: Sequence[dict[str, str]]) -> list[str]:
    rows = without_empty_columns(rows)
    lines = [list(rows[0]), *(list(row.values()) for row in rows)] if rows else []
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]


def _printable(text: str) -> str:
    """Devices write some of it, and must not steer the terminal."""
    return "".join(character if character.isprintable() else " " for character in text)

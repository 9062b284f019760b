"""The words and cells that the printed status and the page share."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime

from fedweave.deployment.status.facts import DeviceStatus, Status
from fedweave.deployment.versions.history import Version
from fedweave_core.protocol.privacy.spending import Spending
from fedweave_core.score_text import counted, digits_for_samples, named, share

_UNITS = {"days": 86400, "hours": 3600, "minutes": 60}


def age(time: datetime | None, now: datetime) -> str:
    if not time:
        return "never"
    for unit, seconds in _UNITS.items():
        if (count := int((now - time).total_seconds() // seconds)) > 0:
            return f"{counted(count, unit)} ago"
    return "just now"


def score(value: float | None, samples: int | None) -> str:
    return "" if value is None else share(value, digits_for_samples(samples or 0))


def held_model(device: DeviceStatus) -> str:
    if device.version:
        return f"version {device.version}" + " (behind)" * (not device.up_to_date)
    if device.sha256:
        return "a first model" if device.first_model else "another model"
    return "not known yet" if device.sha256 is None else "no model"


def device_cells(device: DeviceStatus, status: Status) -> dict[str, str]:
    """By heading. The scores are on the device's own test samples."""
    return {
        "Device": device.name,
        "Kind": "light" * device.light,
        "Connection": device.connection,
        "Last contact": age(device.last_contact, status.time),
        "Holds": held_model(device),
        "Made": age(device.model_made, status.time) if device.model_made else "",
        "Accuracy": score(device.accuracy, device.test_samples),
        "Personal": score(device.personal_accuracy, device.test_samples)
        or "yes" * device.personalised,
        "Changed samples": "" if device.changed_samples is None else f"{device.changed_samples:,}",
        "Epsilon spent": spent(device.privacy) if device.privacy else "",
    }


def spent(privacy: Spending) -> str:
    """`1.45 of 3 a sample`. Each unit has an account of its own."""
    limits = {} if privacy.limit is None else {privacy.unit: f" of {privacy.limit:g}"}
    amounts = dict.fromkeys(limits, 0.0) | privacy.spent
    return ", ".join(f"{own:.3g}{limits.get(unit, '')} a {unit}" for unit, own in amounts.items())


def version_cells(version: Version, current: int | None) -> dict[str, str]:
    return {
        "Version": str(version.number),
        "State": "current" if version.number == current else "held back" * bool(version.held_back),
        "Made": f"{version.time.astimezone():%Y-%m-%d %H:%M}",
        "SHA-256": version.sha256[:12],
        "Macro-F1": score(version.macro_f1, version.test_samples),
        "Accuracy": score(version.accuracy, version.test_samples),
        "Classes": str(len(version.classes)),
    }


def without_empty_columns(rows: Sequence[dict[str, str]]) -> list[dict[str, str]]:
    filled = {heading for row in rows for heading, cell in row.items() if cell}
    return [{heading: cell for heading, cell in row.items() if heading in filled} for row in rows]


def version_notes(version: Version) -> list[str]:
    notes = [f"Made for {version.cause}, from {named(sorted(version.teachers))}."]
    if version.held_back:
        notes.append(f"Held back: {version.held_back}")
    elif (contest := version.contest) and (samples := contest.candidate.samples):
        new, old = (score(own.macro_f1, samples) for own in (contest.candidate, contest.current))
        notes.append(f"Mean device F1 {new}, where version {contest.against} had {old}.")
    return notes


def alerts(status: Status) -> list[str]:
    """What the operator should know or decide."""
    found = []
    if not status.supervised:
        found.append("The supervisor is not running, so nothing trains and no device is updated.")
    if status.rolled_back:
        found.append(
            f"Rolled back to version {status.current}. It holds until `deploy promote` or "
            "`deploy refresh`."
        )
    if status.versions and (newest := status.versions[-1]).held_back:
        found.append(
            f"Version {newest.number} is held back. {newest.held_back} "
            f"`deploy promote {newest.number}` overrides that."
        )
    found += [f"The files of version {n} are missing or have changed." for n in status.damaged]
    by_problem = defaultdict(list)
    for device in filter(lambda device: device.problem, status.devices):
        by_problem[f"{device.problem}".rstrip(".")].append(device.name)
    return found + [f"{named(names)}: {problem}." for problem, names in by_problem.items()]

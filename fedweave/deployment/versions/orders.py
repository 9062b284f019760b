"""What an operator can decide. Each order is only written down; the supervisor carries it out."""

from pathlib import Path

from fedweave.deployment.record import FleetError
from fedweave.deployment.versions.history import Version
from fedweave.deployment.versions.store import check_whole, locked_history


def refresh(folder: Path) -> None:
    with locked_history(folder) as history:
        history.refresh_asked, history.rolled_back = "`deploy refresh`", False


def promote(folder: Path, number: int | None) -> Version:
    """Make a version current, by default the newest, whatever the gate has said of it."""
    with locked_history(folder) as history:
        if not history.versions:
            raise FleetError("The fleet has no version yet. `fedweave deploy status` says why.")
        version = history.versions[-1] if number is None else history.version(number)
        check_whole(folder, version)
        history.make_current(version)
        history.rolled_back = False
        return version


def roll_back(folder: Path, number: int | None) -> Version:
    """Return to a version, by default the last that the devices had before the current one."""
    with locked_history(folder) as history:
        if not (current := history.current):
            raise FleetError("The fleet has no current version. `fedweave deploy status` says why.")
        version = history.previous if number is None else history.version(number)
        if not version:
            raise FleetError(f"The devices had no version before {current.number} that is kept.")
        if version.held_back or (
            version.number > current.number and version.number not in history.trail
        ):
            raise FleetError(
                f"Version {version.number} is not one that the devices had before "
                f"{current.number}. To use it, run `fedweave deploy promote {version.number}`."
            )
        check_whole(folder, version)
        history.make_current(version)
        history.rolled_back, history.refresh_asked = True, ""
        return version

"""The `fedweave deploy` commands for a fleet that is running: its state and its versions."""

import json
from pathlib import Path
from typing import Annotated

import typer

from fedweave.cli.options import FLEET, FleetDir, installer
from fedweave_core.errors import RunError

app = typer.Typer()

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for monitoring.")]


@app.command()
def status(folder: FleetDir = FLEET, as_json: AsJson = False) -> None:
    """Show the model and each device. Fails if the link is down."""
    from fedweave.deployment.status.facts import gather_status
    from fedweave.deployment.status.text import describe

    facts = gather_status(folder)
    print(facts.model_dump_json(indent=1) if as_json else "\n".join(describe(facts)))
    if not facts.link:
        raise RunError(
            f"The link does not answer. Start it with `{installer(folder)}`, "
            "or see why it stopped with `journalctl -u fedweave-link`."
        )


@app.command()
def models(folder: FleetDir = FLEET, as_json: AsJson = False) -> None:
    """List the versions of the fleet's model."""
    from fedweave.deployment.status.text import list_versions
    from fedweave.deployment.versions.store import is_whole, made, read_history
    from server_app.run_folder import stored_settings

    history = read_history(folder)
    if as_json:
        settings = {
            version.number: stored_settings(made(folder, version).folder).plain()
            for version in history.versions
            if is_whole(folder, version)
        }
        versions = [
            version.model_dump(mode="json") | {"settings": settings.get(version.number)}
            for version in history.versions
        ]
        print(json.dumps({"current": history.current_number, "versions": versions}, indent=1))
    else:
        print("\n".join(list_versions(history)))


@app.command()
def refresh(folder: FleetDir = FLEET) -> None:
    """Make a new version from the devices' present data."""
    from fedweave.deployment.versions import orders

    orders.refresh(folder)
    print("A new version will be made, and goes to the devices unless it is worse.")
    point_to_supervisor(folder)


@app.command()
def promote(
    version: Annotated[
        int | None, typer.Argument(metavar="[VERSION]", help="Its number. By default the newest.")
    ] = None,
    folder: FleetDir = FLEET,
) -> None:
    """Give the devices a version, even one that is held back."""
    from fedweave.deployment.versions import orders

    print(f"Version {orders.promote(folder, version).number} is now the current one.")
    point_to_supervisor(folder)


@app.command()
def rollback(
    version: Annotated[
        int | None,
        typer.Argument(metavar="[VERSION]", help="Its number. By default the one before."),
    ] = None,
    folder: FleetDir = FLEET,
) -> None:
    """Return the devices to an earlier version, and keep them there."""
    from fedweave.deployment.versions import orders

    number = orders.roll_back(folder, version).number
    print(f"Version {number} is now the current one, until `deploy promote` or `deploy refresh`.")
    point_to_supervisor(folder)


def point_to_supervisor(folder: Path) -> None:
    """An order is only written down, so say who carries it out."""
    from fedweave.deployment.status.facts import is_supervised

    if is_supervised(folder):
        print("`fedweave deploy status` shows which version each device holds.")
    else:
        print("The devices learn of this once the supervisor runs: systemctl start fedweave-run")

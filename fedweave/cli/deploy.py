"""`fedweave deploy ...` and `fedweave doctor`."""

import getpass
import os
from pathlib import Path
from typing import Annotated

import typer

from fedweave.cli import members, operate
from fedweave.cli.options import FLEET, FleetDir, installer

app = typer.Typer()
deploy = typer.Typer(help="Set up and run a fleet of real devices.", no_args_is_help=True)
deploy.add_typer(members.app)
deploy.add_typer(operate.app)
app.add_typer(deploy, name="deploy")

RESTART = "sudo systemctl restart 'fedweave-*'"


@deploy.command()
def init(
    experiment: Annotated[Path, typer.Argument(metavar="EXPERIMENT.yaml", help="What to train.")],
    host: Annotated[
        list[str], typer.Option(help="The server's name or address, as devices reach it.")
    ],
    folder: FleetDir = FLEET,
    port: Annotated[int, typer.Option(help="The port that devices dial.")] = 8443,
    listen: Annotated[
        str | None, typer.Option(metavar="IP", help="Serve devices on this address only.")
    ] = None,
    link_port: Annotated[int, typer.Option(help="The SuperLink's port, on loopback.")] = 8000,
    completion_model: Annotated[
        str | None,
        typer.Option(metavar="NAME_OR_FOLDER", help="Also serve completions from this model."),
    ] = None,
    completion_port: Annotated[int, typer.Option(help="The completion service's port.")] = 8444,
) -> None:
    """Make the server's certificates, proxy configuration and services."""
    from fedweave.deployment.record import FleetError, FleetRecord
    from fedweave.deployment.server import create_fleet

    if getpass.getuser() == "root" and os.environ.get("SUDO_USER", "root") != "root":
        raise FleetError(
            "Run this without sudo. The services run as whoever makes the fleet, and should not "
            "be root. Only the install.sh that it writes needs sudo."
        )
    if completion_model and Path(completion_model).exists():
        completion_model = str(Path(completion_model).resolve())
    completion = {"model": completion_model, "port": completion_port}
    values = {
        "experiment": experiment.resolve(),
        "hosts": host,
        "listen": listen,
        "port": port,
        "link-port": link_port,
        "user": getpass.getuser(),
        "completion": completion if completion_model else None,
    }
    create_fleet(folder, FleetRecord.parse(values))
    print(f"Made {folder}. Add each device with `fedweave deploy add-node`, then start the server:")
    print(f"  {installer(folder)}")


@deploy.command()
def renew(
    folder: FleetDir = FLEET,
    host: Annotated[list[str] | None, typer.Option(help="Also cover this name or address.")] = None,
) -> None:
    """Issue a new server certificate. Devices need no change."""
    from fedweave.deployment import server

    server.renew(folder, host or [])
    print("Renewed. Restart the services to use it; a run resumes:")
    print(f"  {RESTART if server.units_are_installed(folder) else installer(folder)}")


@deploy.command()
def supervise(folder: FleetDir = FLEET) -> None:
    """Train, refresh and deliver the model until stopped. The run service calls this."""
    from fedweave.deployment import supervisor

    supervisor.supervise(folder.resolve())


@app.command()
def doctor(
    place: Annotated[
        Path,
        typer.Argument(
            metavar="[PATH]", help="A device's folder, a fleet folder or an experiment."
        ),
    ] = Path(),
    as_service: Annotated[
        bool, typer.Option("--as-service", hidden=True, help="Already in the sandbox.")
    ] = False,
) -> None:
    """Check this machine, and name the remedy for each fault."""
    from fedweave.deployment.doctor import examine
    from fedweave.deployment.sandbox import run_as_service, service_in

    if os.geteuid() == 0 and not as_service and (service := service_in(place)):
        raise typer.Exit(run_as_service(service, ["doctor", "--as-service"]))
    healthy = True
    for finding in examine(place):
        print(finding, flush=True)
        healthy &= finding.remedy is None
    if not healthy:
        raise typer.Exit(1)

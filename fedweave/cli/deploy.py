"""`fedweave deploy ...` and `fedweave doctor`."""

import getpass
import shlex
from pathlib import Path
from typing import Annotated

import typer

from fedweave_core.errors import RunError

app = typer.Typer()
deploy = typer.Typer(help="Set up and run a fleet of real devices.", no_args_is_help=True)
app.add_typer(deploy, name="deploy")

FleetDir = Annotated[Path, typer.Option("--fleet", metavar="DIR", help="The server's folder.")]
DeviceName = Annotated[str, typer.Argument(metavar="NAME", help="The device's name.")]
_FLEET = Path("fleet")


@deploy.command()
def init(
    experiment: Annotated[Path, typer.Argument(metavar="EXPERIMENT.yaml", help="What to train.")],
    host: Annotated[
        list[str], typer.Option(help="The server's name or address, as devices reach it.")
    ],
    folder: FleetDir = _FLEET,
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
    from fedweave.deployment.record import FleetRecord
    from fedweave.deployment.server import create_fleet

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
    print(f"  {_installer(folder)}")


@deploy.command()
def add_node(
    name: DeviceName,
    data: Annotated[Path, typer.Option(metavar="CSV", help="The manifest's path on the device.")],
    folder: FleetDir = _FLEET,
    modality: Annotated[
        list[str] | None, typer.Option(help="Install only what these need. [default: all]")
    ] = None,
    weights: Annotated[
        bool, typer.Option("--weights", help="Include the extractors' weights.")
    ] = False,
    home: Annotated[Path, typer.Option(help="Where the device keeps its files.")] = Path(
        "/opt/fedweave"
    ),
    venv: Annotated[
        Path | None, typer.Option(help="The device's Python environment. [default: HOME/venv]")
    ] = None,
    user: Annotated[str, typer.Option(help="Who runs the node and reads the data.")] = "fedweave",
    port: Annotated[int, typer.Option(help="The node's own port, on loopback.")] = 9094,
) -> None:
    """Make a device's key and bundle, and let it join."""
    from fedweave.deployment.devices import NewDevice, add_device

    place = {"home": home, "venv": venv, "user": user, "port": port}
    device = {"name": name, "data": data, "modalities": modality or [], "weights": weights}
    bundle = add_device(folder, NewDevice.parse(device | place))
    print(f"Made {bundle}. It holds a private key. Copy it to the device, and there run:")
    print(f"  sudo {name}/install.sh")
    _tell_link(folder)


@deploy.command()
def remove_node(name: DeviceName, folder: FleetDir = _FLEET) -> None:
    """Revoke a device's key and its completion token."""
    from fedweave.deployment.devices import remove_device

    remove_device(folder, name)
    print(f"Removed {name}.")
    _tell_link(folder)


@deploy.command()
def renew(
    folder: FleetDir = _FLEET,
    host: Annotated[list[str] | None, typer.Option(help="Also cover this name or address.")] = None,
) -> None:
    """Issue a new server certificate. Devices need no change."""
    from fedweave.deployment import server

    server.renew(folder, host or [])
    print(f"Renewed. Restart the services to use it; a run resumes:\n  {_installer(folder)}")


@deploy.command()
def status(folder: FleetDir = _FLEET) -> None:
    """Show the run and each device. Fails if the link is down."""
    from fedweave.deployment.status import describe

    for line in describe(folder):
        print(line)


@deploy.command()
def supervise(folder: FleetDir = _FLEET) -> None:
    """Keep the run going until every device has the model. The run service calls this."""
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
) -> None:
    """Check this machine, and name the remedy for each fault."""
    from fedweave.deployment.doctor import examine

    healthy = True
    for finding in examine(place):
        print(finding, flush=True)
        healthy &= finding.remedy is None
    if not healthy:
        raise typer.Exit(1)


def _installer(folder: Path) -> str:
    return f"sudo {shlex.quote(str(folder.resolve() / 'install.sh'))}"


def _tell_link(folder: Path) -> None:
    from fedweave.deployment.devices import fleet_link, sync_registrations
    from fedweave.deployment.record import read_fleet

    try:
        with fleet_link(folder, read_fleet(folder)) as link:
            sync_registrations(folder, link)
    except RunError:
        print("The link is not running. It learns of this when the server's services start.")

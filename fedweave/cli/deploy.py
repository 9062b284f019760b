"""`fedweave deploy ...` and `fedweave doctor`."""

import getpass
from pathlib import Path
from typing import Annotated

import typer

from fedweave.cli import operate
from fedweave.cli.options import FLEET, FleetDir, installer
from fedweave_core.errors import RunError

app = typer.Typer()
deploy = typer.Typer(help="Set up and run a fleet of real devices.", no_args_is_help=True)
deploy.add_typer(operate.app)
app.add_typer(deploy, name="deploy")

DeviceName = Annotated[str, typer.Argument(metavar="NAME", help="The device's name.")]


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
    print(f"  {installer(folder)}")


@deploy.command()
def add_node(
    name: DeviceName,
    data: Annotated[
        Path,
        typer.Option(metavar="PATH", help="The device's table, log or folder, as it is there."),
    ],
    folder: FleetDir = FLEET,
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
def remove_node(
    name: DeviceName,
    folder: FleetDir = FLEET,
    forget: Annotated[
        bool,
        typer.Option("--forget", help="Also delete every version and total that contains it."),
    ] = False,
) -> None:
    """Revoke a device's key and its completion token."""
    from fedweave.deployment.devices import remove_device
    from fedweave.deployment.record import read_fleet
    from fedweave.deployment.versions import forgetting

    versions, runs = forgetting.versions_with(folder, name), forgetting.runs_with(folder, name)
    if not (forget and forgetting.is_known(folder, name)) or name in read_fleet(folder).devices:
        remove_device(folder, name)
        print(f"Removed {name}.")
    if forget:
        forgetting.forget(folder, name)
    _tell_link(folder, stop=forget)
    numbers = ", ".join(str(version.number) for version in versions) or "none"
    found = f"Versions: {numbers}. Runs in {folder / 'runs'}: {len(runs)}, with their totals."
    if forget:
        forgetting.delete_forgotten_runs(folder)
        print(f"Deleted all that contained {name}. {found}")
        print("The devices delete their copies as they get a version without it.")
        operate.point_to_supervisor(folder)
    elif versions or runs:
        print(f"Its data remains in the model, on the server and on the devices. {found}")
        print(f"To delete those, run `fedweave deploy remove-node {name} --forget`.")


@deploy.command()
def renew(
    folder: FleetDir = FLEET,
    host: Annotated[list[str] | None, typer.Option(help="Also cover this name or address.")] = None,
) -> None:
    """Issue a new server certificate. Devices need no change."""
    from fedweave.deployment import server

    server.renew(folder, host or [])
    print(f"Renewed. Restart the services to use it; a run resumes:\n  {installer(folder)}")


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
) -> None:
    """Check this machine, and name the remedy for each fault."""
    from fedweave.deployment.doctor import examine

    healthy = True
    for finding in examine(place):
        print(finding, flush=True)
        healthy &= finding.remedy is None
    if not healthy:
        raise typer.Exit(1)


def _tell_link(folder: Path, *, stop: bool = False) -> None:
    from fedweave.deployment.devices import fleet_link, stop_runs, sync_registrations
    from fedweave.deployment.record import read_fleet

    try:
        with fleet_link(folder, read_fleet(folder)) as link:
            sync_registrations(folder, link)
            if stop:
                stop_runs(folder, link)
    except RunError:
        print("The link is not running. It learns of this when the server's services start.")

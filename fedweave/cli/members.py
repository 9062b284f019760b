"""`fedweave deploy add-node` and `remove-node`."""

from pathlib import Path
from typing import Annotated

import typer
from click.core import ParameterSource

from fedweave.cli import operate
from fedweave.cli.options import FLEET, FleetDir
from fedweave_core.errors import RunError

app = typer.Typer()

DeviceName = Annotated[str, typer.Argument(metavar="NAME", help="The device's name.")]


@app.command()
def add_node(
    context: typer.Context,
    name: DeviceName,
    data: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="The device's table, log or folder, as it is there."),
    ] = None,
    folder: FleetDir = FLEET,
    modalities: Annotated[
        list[str] | None,
        typer.Option("--modality", help="Install only what these need. [default: all]"),
    ] = None,
    weights: Annotated[bool, typer.Option(help="Include the extractors' weights.")] = False,
    wheels: Annotated[
        bool, typer.Option(help="Include every package, to install without internet.")
    ] = False,
    platform: Annotated[
        str, typer.Option(metavar="aarch64|x86_64", help="The processor that the wheels are for.")
    ] = "aarch64",
    python: Annotated[
        str, typer.Option(metavar="VERSION", help="The Python that the wheels are for.")
    ] = "3.11",
    light: Annotated[
        bool, typer.Option(help="Leave out torch, and with it the training rounds.")
    ] = False,
    packages: Annotated[
        list[str] | None,
        typer.Option("--with", metavar="PACKAGE", help="Also install this, as for a plug-in."),
    ] = None,
    home: Annotated[Path, typer.Option(help="Where the device keeps its files.")] = Path(
        "/opt/fedweave"
    ),
    venv: Annotated[
        Path | None, typer.Option(help="The device's Python environment. [default: HOME/venv]")
    ] = None,
    user: Annotated[str, typer.Option(help="Who runs the node and reads the data.")] = "fedweave",
    port: Annotated[int, typer.Option(help="The node's own port, on loopback.")] = 9094,
    upgrade: Annotated[
        bool,
        typer.Option(
            "--upgrade", help="Make a newer bundle for a device, which keeps its key and options."
        ),
    ] = False,
) -> None:
    """Make a device's key and bundle, and let it join."""
    from fedweave.deployment.devices import add_device, recorded_setup, upgrade_device
    from fedweave.deployment.record import FleetError
    from fedweave.deployment.setup import DeviceSetup

    typed = {
        key: context.params[key]
        for key in DeviceSetup.model_fields
        if context.get_parameter_source(key) is not ParameterSource.DEFAULT
    }
    before = recorded_setup(folder, name) if upgrade else {}
    if not (data or before):
        raise FleetError(
            f"The fleet has no record of the options of '{name}'. Give them again, --data included."
            if upgrade
            else "Give --data: the device's table, log or folder, as it is there."
        )
    device = DeviceSetup.parse(before | typed)
    if typed.keys() & {"platform", "python"} and not device.wheels:
        raise FleetError("--platform and --python choose the wheels, so add --wheels.")
    bundle = (upgrade_device if upgrade else add_device)(folder, device)
    secret = " It holds a private key." if (bundle / "node.key").exists() else ""
    print(f"Made {bundle}.{secret} Copy it to the device, and there run:")
    print(f"  sudo {name}/install.sh")
    if not upgrade:
        _tell_link(folder)
    elif before and (str(device.data) != before["data"] or before["light"] > device.light):
        print("The device keeps its node.toml, so first change `data` or `light` there too.")


@app.command()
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

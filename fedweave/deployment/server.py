"""Set up the server's folder, and keep its certificate and services current."""

import filecmp
import shutil
import sysconfig
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from fedweave.deployment.environment import flower_environment
from fedweave.deployment.keys import certify_server, create_authority
from fedweave.deployment.record import FleetError, FleetRecord, locked_fleet, write_fleet
from fedweave.deployment.templates import render
from fedweave_core.experiment import load_settings
from fedweave_core.protocol.policy import check_deployable

SYSTEM_UNITS = Path("/etc/systemd/system")


def create_fleet(folder: Path, fleet: FleetRecord) -> None:
    """Make a fleet folder with new keys."""
    check_deployable(load_settings(fleet.experiment))
    with new_folder(folder) as draft:
        create_authority(draft)
        _write_server_files(draft, folder.resolve(), fleet)


def renew(folder: Path, hosts: Sequence[str] = ()) -> None:
    """Issue a new certificate and write the services again. New bundles dial `hosts[0]`."""
    with locked_fleet(folder) as fleet:
        fleet = fleet.changed(hosts=list(dict.fromkeys([*hosts, *fleet.hosts])))
        _write_server_files(folder, folder.resolve(), fleet)


def units_are_installed(folder: Path) -> bool:
    """Whether systemd has the folder's units as they are, so that a restart is all they need."""
    names = [unit.name for unit in (folder / "units").glob("*.service")]
    return filecmp.cmpfiles(folder / "units", SYSTEM_UNITS, names, shallow=False)[0] == names


@contextmanager
def new_folder(folder: Path) -> Iterator[Path]:
    """An owner-only draft that becomes `folder` once it is complete."""
    if folder.exists() and any(folder.iterdir()):
        raise FleetError(
            f"{folder} is not empty, and keys are never overwritten. "
            "Move it away, or choose another name."
        )
    folder.parent.mkdir(parents=True, exist_ok=True)
    draft = Path(tempfile.mkdtemp(prefix=".draft-", dir=folder.resolve().parent))
    try:
        yield draft
        draft.rename(folder.resolve())
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def find_nginx() -> str | None:
    """Debian keeps nginx off an ordinary user's PATH."""
    return shutil.which("nginx") or shutil.which("/usr/sbin/nginx")


def _write_server_files(target: Path, home: Path, fleet: FleetRecord) -> None:
    scripts = Path(sysconfig.get_path("scripts"))
    services = ("link", "proxy", "run", *(["completion"] if fleet.completion else []))
    units = [f"fedweave-{service}.service" for service in services]
    values = {
        "fleet": fleet,
        "units": units,
        "home": home,
        "user": fleet.user,
        "scripts": scripts,
        "nginx": find_nginx() or "/usr/sbin/nginx",
        "environment": flower_environment(home, scripts),
    }
    for unit in units:
        render(f"server/{unit}", target / "units", **values)
    for name in ("nginx.conf", "install.sh", "uninstall.sh"):
        render(f"server/{name}", target, **values)
    render("server/config.toml", target / "flwr", **values)
    certify_server(target, fleet.hosts)
    write_fleet(target, fleet)

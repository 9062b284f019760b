"""An installed service's view of the machine: its user, its variables and its sandbox."""

import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

_UNITS = ("fedweave-node.service", "fedweave-run.service")
_VIEW = (
    *("User", "Group", "SupplementaryGroups", "WorkingDirectory", "Environment", "UMask"),
    *("NoNewPrivileges", "CapabilityBoundingSet", "PrivateTmp", "ProtectSystem", "ProtectHome"),
    *("ReadWritePaths", "ReadOnlyPaths", "InaccessiblePaths", "BindPaths", "BindReadOnlyPaths"),
)


def service_in(folder: Path) -> dict[str, str] | None:
    """The properties, with any overrides, of the node or supervisor installed from `folder`."""
    for unit in _UNITS if shutil.which("systemctl") else ():
        shown = subprocess.run(["systemctl", "show", unit], capture_output=True, text=True).stdout
        service = dict(line.partition("=")[::2] for line in shown.splitlines())
        home = service.get("WorkingDirectory")
        if home and Path(home).resolve() in (folder.resolve(), folder.resolve() / "fleet"):
            return service
    return None


def hides(service: Mapping[str, str], path: Path) -> bool:
    return service["PrivateTmp"] != "no" and any(
        path.resolve().is_relative_to(private) for private in ("/tmp", "/var/tmp")
    )


def run_as_service(service: Mapping[str, str], arguments: Sequence[str]) -> int:
    """Run a fedweave command with the service's view. It gets no hold on root's terminal."""
    command = ["systemd-run", "--quiet", "--pipe", "--wait", "--collect"]
    for name in _VIEW:
        if service.get(name) or name == "CapabilityBoundingSet":  # where empty means none
            command.append(f"--property={name}={service.get(name, '')}")
    command += [sys.executable, "-P", "-m", "fedweave", *arguments]
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        for line in process.stdout or ():
            print(line, end="", flush=True)
    return process.returncode

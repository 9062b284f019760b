"""Quiet defaults for Flower's and Ray's own commands, in the environment that holds fedweave.

Python calls `apply` through fedweave_quiet.pth as one of those commands starts. They also let
`flwr run` work offline, as Flower then uses the installed packages. A variable already set wins.
"""

import os
import runpy
from pathlib import Path

_HERE = Path(__file__).resolve().parent


def apply(script: str) -> None:
    """Adjust this process's environment for the command at `script`."""
    if script.endswith("ray/dashboard/dashboard.py"):  # the one process that probes for a cloud
        if not (Path.home() / "ray_bootstrap_config.yaml").exists():
            os.environ["HOME"] = str(_HERE / "ray_home")
        return
    if Path(script).name == "flower-superlink":
        _wait_for_locks()
    # Not an import: Flower must stay free to load a run's own version of fedweave_core.
    quiet = runpy.run_path(str(_HERE.parent / "fedweave_core" / "quiet.py"))
    os.environ.update(quiet["proxy_exemptions"](os.environ))
    switches = quiet["QUIET_ENVIRONMENT"]
    if Path(script).name == "ray" or os.environ.get("RAY_ADDRESS"):
        del switches["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"]  # a cluster cannot stay on loopback
    for name, value in switches.items():
        os.environ.setdefault(name, value)


def _wait_for_locks() -> None:
    """Flower waits 5 s for its database. A busy link then fails requests that nobody repeats."""
    from sqlalchemy import Pool, event

    wait = "PRAGMA busy_timeout = 25000"  # a request has 30 s
    event.listen(Pool, "checkout", lambda connection, *_: connection.execute(wait))

"""A private SuperLink for Flower's simulation: quiet, on loopback, and gone when we are."""

import os
import site
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from fedweave.flower.process_guard import free_port, guarded, is_listening, path_with_scripts
from fedweave_core.cores import usable_cores
from fedweave_core.errors import RunError, needs_extra
from fedweave_core.paths import cache_dir
from fedweave_core.quiet import LOOPBACK_HOSTS, QUIET_ENVIRONMENT

MAX_LOCAL_ACTORS = 4
CPUS_PER_ACTOR = 4
_START_SECONDS = 120


@contextmanager
def local_superlink() -> Iterator[str]:
    """Start the link and yield its HOST:PORT."""
    with needs_extra("simulation"):
        if not find_spec("ray"):
            raise ModuleNotFoundError(name="ray")
    # Ray's socket paths must be short, which a TMPDIR often is not.
    home = Path(tempfile.mkdtemp(prefix="fw-", dir="/tmp"))
    port, log = free_port(), home / "link.log"
    command = ["flower-superlink", "--insecure", "--simulation", "--host", "127.0.0.1"]
    environment = private_environment(home) | {
        "FLWR_LOG_LEVEL": "ERROR",
        "FLWR_SUPEREXEC_TASK_POLL_INTERVAL": "0.25",
    }
    with (
        log.open("w+") as output,
        guarded(
            [*command, "--port", port],
            folder=home,
            log=log,
            environment=environment,
            discard_folder=True,
        ) as guard,
    ):
        deadline = time.monotonic() + _START_SECONDS
        while not is_listening(port):
            if guard.poll() is not None or time.monotonic() > deadline:
                raise RunError(f"Flower's SuperLink did not start. It said:\n{output.read()}")
            time.sleep(0.05)
        yield f"127.0.0.1:{port}"


def private_environment(home: Path) -> dict[str, str]:
    """Variables that keep Flower and Ray quiet and inside `home`, and our caches in place."""
    # Without this file Ray asks the cloud metadata addresses where it runs.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    defaults = {
        "XDG_CACHE_HOME": str(Path.home() / ".cache"),
        "PYTHONUSERBASE": site.getuserbase(),
        "OMP_NUM_THREADS": str(usable_cores() // _local_actors()),
    }
    private = {
        "HOME": str(home),
        "FLWR_HOME": str(home / "flwr"),
        "FEDWEAVE_CACHE": str(cache_dir().resolve()),
        "PATH": path_with_scripts(),
        "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",  # actors share the GPUs and book none
    }
    if not os.environ.get("RAY_ADDRESS"):
        private |= {"RAY_ADDRESS": "local", "RAY_TMPDIR": str(home)}
    return defaults | dict(os.environ) | _switches() | private


def simulation_size() -> dict[str, int]:
    """Flower's federation config: a node per actor, and few actors, as each holds torch."""
    if not (cluster := os.environ.get("RAY_ADDRESS")):
        actors = _local_actors()
        return {
            "num_supernodes": actors,
            "init_args_num_cpus": actors,
            "client_resources_num_cpus": 1,
        }
    machines = _cluster_cpus(cluster)
    share = min(CPUS_PER_ACTOR, *machines)
    return {
        "num_supernodes": sum(cpus // share for cpus in machines),
        "client_resources_num_cpus": share,
    }


def _switches() -> dict[str, str]:
    """The quiet switches. Ray leaves loopback only to join a cluster on other machines."""
    remote = not (os.environ.get("RAY_ADDRESS") or "localhost").startswith(LOOPBACK_HOSTS)
    return QUIET_ENVIRONMENT | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": str(int(remote))}


def _local_actors() -> int:
    return max(1, min(MAX_LOCAL_ACTORS, usable_cores() // CPUS_PER_ACTOR))


def _cluster_cpus(address: str) -> list[int]:
    """The CPUs of each machine that has some."""
    host, _, port = address.rpartition(":")
    if not port.isdigit() or not is_listening(int(port), host):
        raise RunError(
            f"No Ray head answers at RAY_ADDRESS={address}. Give the HOST:PORT that "
            "`ray start --head` printed, or unset RAY_ADDRESS to run on this machine."
        )
    os.environ.update(_switches())
    with needs_extra("simulation"):
        import ray

    with ray.init(address, logging_level="ERROR"):
        counts = [int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"]]
    if not any(counts):
        raise RunError(
            f"The Ray cluster at {address} has no CPUs. Join a machine with `ray start`."
        )
    return [count for count in counts if count]

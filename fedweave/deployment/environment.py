"""The variables that the services run with."""

from pathlib import Path

from fedweave_core.quiet import QUIET_ENVIRONMENT

NODE_TUNING = {
    "FLWR_SUPEREXEC_TASK_POLL_INTERVAL": "0.2",  # start on a message at once
    # On a slow uplink one of two parts may starve, and one that takes 30 s can spoil the upload.
    "FLWR_PRIVATE_MAX_CONCURRENT_OBJ_PUSHES": "1",
    "MALLOC_ARENA_MAX": "1",  # training reuses the memory that the extraction thread freed
}
# With a fixed threshold, glibc gives large buffers back once freed. It would slow training.
LIGHT_TUNING = {"MALLOC_MMAP_THRESHOLD_": "1048576"}


def flower_environment(home: Path, scripts: Path) -> dict[str, str]:
    """The variables of a service whose Flower commands are in `scripts`."""
    return {name: value for name, value in QUIET_ENVIRONMENT.items() if "RAY" not in name} | {
        "FLWR_HOME": str(home / "flwr"),
        "PATH": f"{scripts}:/usr/local/bin:/usr/bin:/bin",
    }

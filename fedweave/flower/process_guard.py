"""Run a command whose whole process tree ends with ours, even if ours is killed.

Flower and Ray detach their children, so a process group is not enough. A small guard process
holds a pipe from us. When that closes, for any reason, it ends everything below it.
"""

import ctypes
import os
import select
import shutil
import socket
import subprocess
import sys
import sysconfig
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

_PR_SET_CHILD_SUBREAPER = 36


@contextmanager
def guarded(
    command: Sequence[object],
    *,
    folder: Path,
    log: Path,
    environment: Mapping[str, str],
    discard_folder: bool = False,
) -> Iterator[subprocess.Popen[bytes]]:
    """Run `command` in `folder`. Yields the guard, which exits when the command has."""
    with log.open("ab") as output:
        guard = subprocess.Popen(
            [sys.executable, "-P", __file__, str(int(discard_folder)), *map(str, command)],
            cwd=folder,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        yield guard
    finally:
        guard.communicate()


def free_port() -> int:
    """A loopback port that nothing listens on."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def is_listening(port: int, host: str = "127.0.0.1") -> bool:
    """Whether something accepts connections there."""
    with suppress(OSError), socket.create_connection((host, port), timeout=5):
        return True
    return False


def path_with_scripts() -> str:
    """PATH with this environment's commands first. Flower starts its parts by bare name."""
    return os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)])


def _guard(discard_folder: bool, command: list[str]) -> None:
    import psutil

    if sys.platform == "linux":  # adopt orphans, so that they stay below us
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL)
    while child.poll() is None and not select.select([sys.stdin], [], [], 0.2)[0]:
        pass
    while descendants := psutil.Process().children(recursive=True):
        for process in descendants:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(descendants, timeout=1)
    if discard_folder:
        shutil.rmtree(Path.cwd(), ignore_errors=True)


if __name__ == "__main__":
    _guard(sys.argv[1] == "1", sys.argv[2:])

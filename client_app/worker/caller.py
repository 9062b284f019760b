"""Hand a request to the device's warm worker, and start that worker when there is none.

Flower starts a new process for each message, so this module imports only the standard library.
"""

import fcntl
import hashlib
import json
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping
from contextlib import chdir, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from fedweave_core.errors import RunError

# Flower unpacks each version of the app into a folder of its own, so this path names the version.
_CODE = Path(__file__).resolve().parents[2]
_SOCKET = f"{hashlib.sha256(bytes(_CODE)).hexdigest()[:16]}.sock"
_ATTEMPTS = 2


def call_worker(call: bytes, node_config: Mapping[str, Any]) -> bytes:
    """The worker's answer. A worker that dies on the way is replaced and asked once more."""
    folder = worker_folder(node_config)
    for _ in range(_ATTEMPTS):
        with suppress(ConnectionError, EOFError), _connect(folder) as connection:
            connection.send_bytes(json.dumps(dict(node_config)).encode())
            connection.send_bytes(call)
            return connection.recv_bytes()
    raise RunError(
        "The device's worker died twice in a row, perhaps for lack of memory. "
        "Read the node's log, and run `fedweave doctor` on the device."
    )


def worker_folder(node_config: Mapping[str, Any]) -> Path:
    """The owner-only folder that holds this device's socket and its worker's process id."""
    state = Path(node_config.get("state-dir", "~/.fedweave")).expanduser()
    folder = state.resolve() / f"worker-{node_config.get('name', 'device')}"
    folder.mkdir(parents=True, exist_ok=True)
    folder.chmod(0o700)
    return folder


def _connect(folder: Path) -> Connection:
    # A socket's path may be only about 100 bytes long, so it is named from inside its folder.
    node_folder = Path.cwd()
    with chdir(folder), Path("starting").open("w") as turn, socket.socket(socket.AF_UNIX) as peer:
        fcntl.flock(turn, fcntl.LOCK_EX)
        try:
            peer.connect(_SOCKET)
        except (FileNotFoundError, ConnectionRefusedError):
            _replace_worker(node_folder)
            peer.connect(_SOCKET)
        return Connection(peer.detach())


def _replace_worker(node_folder: Path) -> None:
    """The new worker inherits the lock on `pid`, so a held lock proves that the id is its own."""
    with Path("pid").open("a+") as pid, socket.socket(socket.AF_UNIX) as listener:
        try:
            fcntl.flock(pid, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            with suppress(ProcessLookupError, ValueError):
                os.kill(int(Path("pid").read_text()), signal.SIGKILL)
            fcntl.flock(pid, fcntl.LOCK_EX)
        pid.truncate(0)
        for stale in Path().glob("*.sock"):
            stale.unlink()
        # Listening before the worker starts lets the request wait in line while that starts.
        listener.bind(_SOCKET)
        listener.listen()
        search_path = filter(None, [str(_CODE), os.environ.get("PYTHONPATH")])
        worker = subprocess.Popen(
            [sys.executable, "-P", "-m", "client_app.worker.loop", str(listener.fileno())],
            cwd=node_folder,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(search_path)},
            stdin=subprocess.DEVNULL,
            pass_fds=(listener.fileno(), pid.fileno()),
            start_new_session=True,
        )
        pid.write(str(worker.pid))

"""The warm worker: answer requests on an inherited socket, and exit when idle."""

import json
import socket
import sys
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from client_app.node import is_busy, serve
from fedweave_core.errors import FedweaveError
from fedweave_core.progress import log, show_log

IDLE_SECONDS = 1800


def _serve_until_idle(listener: socket.socket) -> None:
    listener.settimeout(IDLE_SECONDS)
    while True:
        try:
            peer, _ = listener.accept()
        except TimeoutError:
            if is_busy():
                continue
            return
        # A message process that is killed mid-request must not take the worker with it.
        with suppress(OSError, EOFError), Connection(peer.detach()) as connection:
            node_config = json.loads(connection.recv_bytes())
            for frame in _answer(connection.recv_bytes(), node_config):
                connection.send_bytes(frame)


def _answer(request: bytes, node_config: dict[str, Any]) -> list[bytes]:
    """The reason for a failure, or an empty frame and then the reply."""
    try:
        return [b"", serve(request, node_config)]
    except FedweaveError as error:
        log.warning("%s", error)
        return [str(error).encode()]
    except Exception as error:
        log.exception("The worker could not answer.")
        return [f"{type(error).__name__}: {error}".encode()]


if __name__ == "__main__":
    show_log()
    _serve_until_idle(socket.socket(fileno=int(sys.argv[1])))

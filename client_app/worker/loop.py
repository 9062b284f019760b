"""The warm worker: answer requests on an inherited socket, and exit when idle."""

import ctypes
import json
import socket
import sys
from contextlib import suppress
from multiprocessing.connection import Connection

from client_app.node import holds_data, is_busy, serve

IDLE_SECONDS = 1800
IDLE_WITHOUT_DATA = 0.05  # of that, so that the hourly visit does not keep the memory taken


def _serve_until_idle(listener: socket.socket) -> None:
    while True:
        listener.settimeout(IDLE_SECONDS * (1 if holds_data() else IDLE_WITHOUT_DATA))
        try:
            peer, _ = listener.accept()
        except TimeoutError:
            if is_busy():
                continue
            return
        # A message process that is killed mid-request must not take the worker with it.
        with suppress(OSError, EOFError), Connection(peer.detach()) as connection:
            node_config = json.loads(connection.recv_bytes())
            connection.send_bytes(serve(connection.recv_bytes(), node_config))
        _return_freed_memory()


def _return_freed_memory() -> None:
    """glibc would keep it, and the next request's peak would stand on top of it."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


if __name__ == "__main__":
    _serve_until_idle(socket.socket(fileno=int(sys.argv[1])))

"""The warm worker: answer requests on an inherited socket, and exit when idle."""

import json
import socket
import sys
from contextlib import suppress
from multiprocessing.connection import Connection

from client_app.node import is_busy, serve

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
            connection.send_bytes(serve(connection.recv_bytes(), node_config))


if __name__ == "__main__":
    _serve_until_idle(socket.socket(fileno=int(sys.argv[1])))

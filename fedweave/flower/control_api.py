"""A SuperLink's Control API: runs and nodes. `flwr run --stream` hides failures; this does not."""

import hashlib
import sys
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import click
from flwr.cli.flower_config import read_superlink_connection
from flwr.cli.utils import flwr_cli_exc_handler, init_http_client_from_connection
from flwr.common.serde import user_config_to_proto
from flwr.proto import control_pb2 as control
from flwr.proto.fab_pb2 import Fab
from flwr.proto.federation_config_pb2 import SimulationConfig
from flwr.proto.node_pb2 import NodeInfo
from flwr.proto.run_pb2 import Run
from flwr.supercore.control import ControlHttpClient

from fedweave_core.errors import RunError


class ControlApi:
    """An open connection. Get one from `link_at` or `link_named`."""

    def __init__(self, client: ControlHttpClient, federation: str = "") -> None:
        self._client = client
        self._federation = federation

    def start(
        self, app: bytes, run_config: Mapping[str, Any], simulation: Mapping[str, Any] | None = None
    ) -> int:
        """Submit a FAB and return the run's id. `simulation` holds Flower's federation config."""
        request = control.StartRunRequest(
            fab=Fab(hash_str=hashlib.sha256(app).hexdigest(), content=app),
            override_config=user_config_to_proto(dict(run_config)),
            federation=self._federation,
            override_federation_config=SimulationConfig(**simulation) if simulation else None,
        )
        return self._client.StartRun(request).run_id

    def log(self, run_id: int) -> Iterator[str]:
        """The lines of a run's log, from its start, until it ends."""
        pending = ""
        for chunk in self._client.StreamLogs(control.StreamLogsRequest(run_id=run_id)):
            *lines, pending = (pending + chunk.log_output).split("\n")
            yield from lines
        if pending:
            yield pending

    def failure(self, run_id: int) -> str | None:
        """Why a run that has ended did not complete. None if it did."""
        runs = self._client.ListRuns(control.ListRunsRequest(run_id=run_id)).run_dict
        status = runs[run_id].status
        if status.sub_status == "completed":
            return None
        return status.details or f"it is {status.sub_status or status.status}"

    def active_runs(self) -> list[Run]:
        """The recent runs that have not ended."""
        runs = self._client.ListRuns(control.ListRunsRequest()).run_dict.values()
        return [run for run in runs if run.status.status != "finished"]

    def stop(self, run_id: int) -> None:
        self._client.StopRun(control.StopRunRequest(run_id=run_id))

    def nodes(self) -> list[NodeInfo]:
        """The registered nodes, online or not."""
        nodes = self._client.ListNodes(control.ListNodesRequest()).nodes_info
        return [node for node in nodes if node.status != "unregistered"]

    def register(self, name: str, public_key: bytes) -> None:
        self._client.RegisterNode(control.RegisterNodeRequest(name=name, public_key=public_key))

    def unregister(self, node_id: int) -> None:
        self._client.UnregisterNode(control.UnregisterNodeRequest(node_id=node_id))


@contextmanager
def link_at(address: str, authority: Path | None = None) -> Iterator[ControlApi]:
    """The link at HOST:PORT, over TLS when `authority` names a CA certificate."""
    certificate = authority.read_bytes() if authority else None
    with _explained(address):
        client = ControlHttpClient.from_server_address(address, not authority, certificate, [])
        with closing(client):
            yield ControlApi(client)


@contextmanager
def link_named(name: str) -> Iterator[ControlApi]:
    """The link of a connection in Flower's own config.toml."""
    with _explained(f"'{name}'"):
        connection = read_superlink_connection(name)
        with redirect_stdout(sys.stderr):
            client = init_http_client_from_connection(connection)
        with closing(client):
            yield ControlApi(client, connection.federation or "")


@contextmanager
def _explained(link: str) -> Iterator[None]:
    try:
        with flwr_cli_exc_handler():
            yield
    except click.ClickException as error:
        raise RunError(f"SuperLink {link}: {error.message}") from None

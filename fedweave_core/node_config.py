"""A node's own configuration: what `flower-supernode --node-config` was given."""

import socket
from pathlib import Path

from pydantic import Field

from fedweave_core.schema import Float, Int, Schema
from fedweave_core.settings import PrivacyUnit


class NodeConfig(Schema):
    """A real device names `data`. A node without it hosts a share of the simulated devices."""

    data: Path | None = None
    name: str | None = Field(None, pattern=r"^[\w.-]{1,64}$")
    light: bool = False
    state_dir: Path | None = None
    models_dir: Path | None = None
    completion_service: str | None = None
    completion_ca: Path | None = None
    completion_token_file: Path | None = None
    allow_embedding_upload: bool = False
    privacy_limit: Float | None = Field(None, ge=0)  # epsilon, over all runs
    privacy_unit: PrivacyUnit = "device"
    privacy_delta: Float = Field(1e-5, gt=0, lt=1)
    partition_id: Int = Field(0, ge=0)
    num_partitions: Int = Field(1, ge=1)

    @property
    def node_name(self) -> str:
        return (self.name or socket.gethostname()) if self.data else f"share-{self.partition_id}"

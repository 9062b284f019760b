"""What a fleet folder records: where the server is, what it runs, and who may join."""

import ipaddress
import json
import re
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from filelock import FileLock
from pydantic import AfterValidator, Field, model_validator

from fedweave_core.errors import FedweaveError
from fedweave_core.paths import write_atomically
from fedweave_core.schema import Schema

RECORD = "fleet.json"
SUPERVISOR_LOCK = "supervisor.lock"
LOOPBACK = "127.0.0.1"


class FleetError(FedweaveError):
    """A fleet cannot be set up or changed as asked."""


def _host(text: str) -> str:
    if not re.fullmatch(r"\w([\w.-]{0,251}\w)?", text, re.ASCII):
        try:
            return str(ipaddress.IPv6Address(text.partition("%")[0]))
        except ValueError:
            raise ValueError(
                f"{text!r} is not a host name or an IP address. Leave out any scheme or port."
            ) from None
    return text.lower()


def _name(text: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,63}", text, re.ASCII):
        raise ValueError(
            f"{text!r} cannot be used. Take up to 64 letters, digits, dots, hyphens or "
            "underscores, and start with a letter or digit."
        )
    return text


Name = Annotated[str, AfterValidator(_name)]
Port = Annotated[int, Field(ge=1, le=65535)]


class CompletionService(Schema):
    """The completion service that runs beside the link."""

    model: str
    port: Port


class Member(Schema):
    """What the server knows of a device. None of it is secret."""

    public_key: str
    token_hash: str
    setup: dict[str, Any] = Field(default_factory=dict)  # the options of its last bundle


class FleetRecord(Schema):
    """The content of fleet.json. The link's registrations and the generated files follow it."""

    format_version: Literal[1] = 1
    experiment: Path
    hosts: list[Annotated[str, AfterValidator(_host)]] = Field(min_length=1)
    listen: ipaddress.IPv4Address | ipaddress.IPv6Address | None = None
    port: Port
    link_port: Port
    user: Name
    completion: CompletionService | None = None
    devices: dict[Name, Member] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _ports_differ(self) -> Self:
        ports = [self.port, self.link_port, *([self.completion.port] if self.completion else [])]
        if len(set(ports)) < len(ports):
            raise ValueError(f"Each service needs a port of its own, not {ports}.")
        return self

    def public_address(self, port: int) -> str:
        """HOST:PORT as a device dials it."""
        return _join(self.hosts[0], port)

    def listen_address(self, port: int) -> str:
        """Where a service for devices listens: on loopback, unless `hosts` says they are remote."""
        if self.listen:
            return _join(str(self.listen), port)
        if set(self.hosts) <= {"localhost", LOOPBACK}:
            return _join(LOOPBACK, port)
        # "::" takes IPv4 too. nginx would not start with it on a machine that has no IPv6.
        both = any(":" in host for host in self.hosts) and socket.has_dualstack_ipv6()
        return _join("::" if both else "0.0.0.0", port)

    def changed(self, **values: Any) -> Self:
        """A validated copy with other values."""
        return self.parse(self.plain() | values)


def _join(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def read_fleet(folder: Path) -> FleetRecord:
    """The record in a fleet folder."""
    path = folder / RECORD
    try:
        return FleetRecord.parse(json.loads(path.read_bytes()), str(path))
    except FileNotFoundError:
        raise FleetError(
            f"{folder} is not a fleet folder. Name one with --fleet, "
            "or make one with `fedweave deploy init`."
        ) from None
    except ValueError as error:
        raise FleetError(f"{path} is not valid JSON: {error}") from None


def write_fleet(folder: Path, fleet: FleetRecord) -> None:
    """Store the record, and the token hashes that the completion service reads."""
    tokens = {name: member.token_hash for name, member in fleet.devices.items()}
    for name, content in (("tokens.json", tokens), (RECORD, fleet.plain())):
        write_atomically(folder / name, json.dumps(content, indent=2).encode(), mode=0o600)


@contextmanager
def locked_fleet(folder: Path) -> Iterator[FleetRecord]:
    """The record, which no other command changes until the block ends."""
    read_fleet(folder)
    with FileLock(folder / "fleet.lock"):
        yield read_fleet(folder)

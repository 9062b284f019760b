"""The connection to the completion service: consent, credentials, deadlines and retries."""

import math
import os
import random
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Self

import grpc
import numpy as np
from grpc import StatusCode

from client_app.hosting import node_hosting
from fedweave_core.completion import completion_pb2 as pb
from fedweave_core.completion import completion_pb2_grpc as rpc
from fedweave_core.completion import transport
from fedweave_core.completion.settings import CompletionSettings
from fedweave_core.errors import RunError, SettingsError
from fedweave_core.node_config import NodeConfig

# gRPC's own resolver asks only DNS servers, which do not know a name such as hub.local.
os.environ.setdefault("GRPC_DNS_RESOLVER", "native")

ATTEMPTS = 6  # while the service is unreachable

_HANDSHAKE_SECONDS = 20.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.2, 10.0
_OPTIONS = (
    ("grpc.max_receive_message_length", transport.MAX_MESSAGE_BYTES),
    ("grpc.keepalive_time_ms", transport.KEEPALIVE_MS),  # notices a dead server during a long call
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.initial_reconnect_backoff_ms", 200),
    ("grpc.use_local_subchannel_pool", 1),
)


class ServiceFailed(RunError):
    """The service is down, too busy or broken. Training can go on without it."""


@dataclass(frozen=True)
class Route:
    """Where embeddings may go."""

    address: str
    ca: bytes | None = None
    token: str | None = field(default=None, repr=False)

    @classmethod
    def permitted(cls, options: CompletionSettings, node: NodeConfig) -> Self:
        """The node's own choice. Run settings reach only a simulation's loopback service."""
        if not (node_hosting(node).private or node.completion_service):
            if not options.service:
                raise SettingsError(
                    "No completion service is running. Use `fedweave run`, which starts one, or "
                    "run `fedweave completion serve` and set `completion.service`."
                )
            return cls(options.service)
        if not (node.allow_embedding_upload and node.completion_service):
            raise SettingsError(
                "Text can be recovered from an embedding, so this node uploads none unless its "
                "own configuration sets allow-embedding-upload=true and completion-service."
            )
        try:
            on_loopback = transport.is_loopback(node.completion_service)
            ca = node.completion_ca.read_bytes() if node.completion_ca else None
            token_file = node.completion_token_file
            token = token_file.read_text("utf-8-sig").strip() if token_file else None
        except (OSError, ValueError) as error:
            raise SettingsError(f"Check this node's completion settings: {error}.") from error
        if token is not None and not re.fullmatch("[!-~]{1,1024}", token):
            raise SettingsError(f"{token_file} must hold the device's token and nothing else.")
        if not on_loopback and not (ca and token):
            raise SettingsError(
                f"{node.completion_service} is another machine, so this node's configuration "
                "needs completion-ca and completion-token-file."
            )
        return cls(node.completion_service, ca, token)


class Client:
    """Calls that raise SettingsError when they are refused, and ServiceFailed when they fail."""

    def __init__(self, channel: grpc.Channel, route: Route, time_limit: float | None) -> None:
        self._stub = rpc.CompletionStub(channel)
        self._address = route.address
        self._metadata = [("authorization", f"Bearer {route.token}")] if route.token else []
        self._time_limit = time.monotonic() + (time_limit or math.inf)

    def describe(self, image_extractor: str, method: pb.Method) -> pb.Description:
        """The handshake."""
        request = pb.DescribeRequest(image_extractor=image_extractor, method=method)
        service: pb.Description = self._call(self._stub.Describe, request, _HANDSHAKE_SECONDS)
        if not (service.max_batch and service.feature_width and service.deadline_seconds > 0):
            raise ServiceFailed(f"{self._address} gave an incomplete handshake.")
        return service

    def complete(
        self,
        service: pb.Description,
        method: pb.Method,
        embeddings: np.ndarray,
        seeds: Sequence[int],
    ) -> list[np.ndarray]:
        """A feature for each embedding of one batch, empty where the image stays missing."""
        request = pb.CompleteRequest(
            model_id=service.model_id,
            method=method,
            shape=embeddings.shape,
            embeddings=embeddings.astype(transport.FLOAT).tobytes(),
            seeds=seeds,
        )
        rows = list(self._call(self._stub.Complete, request, service.deadline_seconds).features)
        if len(rows) == len(seeds) and {len(row) for row in rows} <= {0, 4 * service.feature_width}:
            features = [np.frombuffer(row, transport.FLOAT) for row in rows]
            if np.isfinite(np.concatenate(features)).all():
                return features
        raise ServiceFailed(f"{self._address} sent features that are misshapen or not finite.")

    def _call(self, method: Any, request: Any, seconds: float) -> Any:
        deadline = min(time.monotonic() + seconds, self._time_limit)
        pause, attempts = _FIRST_PAUSE, ATTEMPTS
        while (remaining := deadline - time.monotonic()) > 0:
            try:
                return method(request, timeout=remaining, metadata=self._metadata)
            except grpc.RpcError as error:
                code, reason = error.code(), f"{error.details()!s:.400}"
            if code in (StatusCode.UNAUTHENTICATED, StatusCode.INVALID_ARGUMENT) or (
                code == StatusCode.FAILED_PRECONDITION and isinstance(request, pb.DescribeRequest)
            ):
                raise SettingsError(f"The completion service at {self._address} refused: {reason}")
            if code == StatusCode.DEADLINE_EXCEEDED:
                break
            attempts -= code == StatusCode.UNAVAILABLE
            if not attempts or code not in (StatusCode.UNAVAILABLE, StatusCode.RESOURCE_EXHAUSTED):
                raise ServiceFailed(f"The service at {self._address} failed: {reason}")
            # At random, so that the devices that a full queue turned away do not return together.
            time.sleep(min(pause * random.SystemRandom().uniform(1, 1.5), remaining))
            pause = min(2 * pause, _LONGEST_PAUSE)
        if deadline == self._time_limit:
            raise ServiceFailed("`completion.time-limit` has passed.")
        raise ServiceFailed(f"The service at {self._address} gave no answer in {seconds:.0f} s.")


@contextmanager
def connect(route: Route, time_limit: float | None = None) -> Iterator[Client]:
    """A client whose calls all end within `time_limit` seconds from now."""
    # A proxy named in the environment must never see what was meant for this machine.
    options = [*_OPTIONS, ("grpc.enable_http_proxy", int(not transport.is_loopback(route.address)))]
    target = f"dns:///{route.address}"
    if route.ca:
        channel = grpc.secure_channel(target, grpc.ssl_channel_credentials(route.ca), options)
    else:
        channel = grpc.insecure_channel(target, options)
    with channel:
        yield Client(channel, route, time_limit)

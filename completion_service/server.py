"""The gRPC server. It checks each request, queues it for the backend, and logs only counts."""

import math
import ssl
import threading
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import grpc
import numpy as np
from grpc import StatusCode
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from completion_service.backend import Abandoned, Backend
from completion_service.tokens import Tokens
from fedweave_core.completion import completion_pb2 as pb
from fedweave_core.completion import completion_pb2_grpc as rpc
from fedweave_core.completion import transport
from fedweave_core.errors import RunError, SettingsError
from fedweave_core.progress import log

QUEUE_LENGTH = 8  # batches, the one in work included
QUEUED_PER_DEVICE = 2

_THREADS = 32  # more than the queue holds, so that refusals and health checks never wait
_GRACE_SECONDS = 2
_OPTIONS = (
    ("grpc.max_receive_message_length", transport.MAX_MESSAGE_BYTES),
    ("grpc.so_reuseport", 0),  # or a second service would silently share the port
    ("grpc.http2.min_ping_interval_without_data_ms", transport.KEEPALIVE_MS // 2),
)


class Endpoint:
    """Where and to whom to listen. It is checked before a slow model is loaded."""

    def __init__(
        self,
        listen: str,
        *,
        cert: Path | None = None,
        key: Path | None = None,
        tokens: Path | None = None,
    ) -> None:
        try:
            self.host, self.port = transport.split_address(listen)
        except ValueError as error:
            raise SettingsError(f"--listen: {error}.") from None
        if bool(cert) != bool(key):
            raise SettingsError("Give --cert and --key together.")
        if not transport.is_loopback(listen) and not (cert and tokens):
            raise SettingsError(
                f"Text can be recovered from embeddings, so listening on {listen} needs "
                "--cert, --key and --tokens. Without them, listen on 127.0.0.1."
            )
        self.tokens = Tokens(tokens) if tokens else None
        self._credentials = _tls(cert, key) if cert and key else None

    def bind(self, server: grpc.Server) -> str:
        """Open the port, and return the address. Port 0 picks a free one."""
        address = f"{self.host}:{self.port}"
        try:
            if self._credentials:
                return f"{self.host}:{server.add_secure_port(address, self._credentials)}"
            return f"{self.host}:{server.add_insecure_port(address)}"
        except RuntimeError:
            raise RunError(
                f"Cannot listen on {address}: it is in use, or not an address of this machine. "
                "Choose another with --listen."
            ) from None


def _tls(cert: Path, key: Path) -> grpc.ServerCredentials:
    try:  # gRPC would report a bad certificate as a failure to bind
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(cert, key, password="")
    except OSError as error:
        raise SettingsError(
            f"{cert} and {key} must be a PEM certificate and its unencrypted key: {error}"
        ) from error
    return grpc.ssl_server_credentials([(key.read_bytes(), cert.read_bytes())])


@contextmanager
def serving(backend: Backend, endpoint: Endpoint) -> Iterator[str]:
    """Serve in background threads, and yield the address."""
    with ThreadPoolExecutor(_THREADS, "completion") as threads:
        server = grpc.server(
            threads,
            interceptors=[endpoint.tokens] if endpoint.tokens else [],
            options=_OPTIONS,
            maximum_concurrent_rpcs=_THREADS,
        )
        rpc.add_CompletionServicer_to_server(_Service(backend, endpoint.tokens), server)
        status = health.HealthServicer()
        name = pb.DESCRIPTOR.services_by_name["Completion"].full_name
        status.set(name, health_pb2.HealthCheckResponse.SERVING)
        health_pb2_grpc.add_HealthServicer_to_server(status, server)
        address = endpoint.bind(server)
        server.start()
        try:
            yield address
        finally:
            status.enter_graceful_shutdown()
            server.stop(_GRACE_SECONDS).wait()


class _Service(rpc.CompletionServicer):
    def __init__(self, backend: Backend, tokens: Tokens | None) -> None:
        self._backend = backend
        self._description = backend.description
        self._tokens = tokens
        self._queued: Counter[str | None] = Counter()
        self._counting = threading.Lock()
        self._working = threading.Lock()

    def Describe(
        self, request: pb.DescribeRequest, context: grpc.ServicerContext
    ) -> pb.Description:
        ours = self._description.image_extractor
        if request.image_extractor != ours.fingerprint:
            context.abort(
                StatusCode.FAILED_PRECONDITION,
                f"The service makes features of the image extractor {ours.fingerprint} "
                f"{ours.settings}, but the device uses {request.image_extractor!r:.80}. "
                "Fit or start the service with this run's experiment file.",
            )
        self._check_method(request.method, context)
        return self._description

    def Complete(
        self, request: pb.CompleteRequest, context: grpc.ServicerContext
    ) -> pb.CompleteReply:
        if request.model_id != self._description.model_id:
            context.abort(StatusCode.FAILED_PRECONDITION, "The service now has another model.")
        self._check_method(request.method, context)
        try:
            embeddings = self._embeddings(request)
        except ValueError as error:
            context.abort(StatusCode.INVALID_ARGUMENT, str(error))
        device = self._tokens.device(context.invocation_metadata()) if self._tokens else None
        with self._turn(device, context):
            try:
                if not context.is_active():
                    raise Abandoned
                features = self._backend.complete(
                    request.method, embeddings, list(request.seeds), context.is_active
                )
            except Abandoned:
                context.abort(StatusCode.CANCELLED, "The device stopped waiting.")
            except Exception as error:  # its text could quote an embedding
                log.error("The backend failed on a batch with %s.", type(error).__name__)
                context.abort(StatusCode.INTERNAL, f"The backend failed: {type(error).__name__}.")
        rows = [
            row.astype(transport.FLOAT).tobytes() if np.isfinite(row).all() else b""
            for row in features
        ]
        if device:
            log.info("%s: %d completed, %d blank.", device, sum(map(bool, rows)), rows.count(b""))
        return pb.CompleteReply(features=rows)

    def _check_method(self, method: int, context: grpc.ServicerContext) -> None:
        if method not in self._description.methods:
            context.abort(
                StatusCode.FAILED_PRECONDITION,
                "The service does not offer that method. Linear and mean fill need a model from "
                "`fedweave completion fit`.",
            )

    def _embeddings(self, request: pb.CompleteRequest) -> np.ndarray:
        count, limit = len(request.seeds), self._description.max_batch
        if not 0 < count <= limit:
            raise ValueError(f"A batch holds 1 to {limit} samples with a seed each, not {count}.")
        shape = [count, *self._description.embedding_shape]
        if request.shape != shape:
            raise ValueError(f"The embeddings must have shape {shape}, not {request.shape[:8]}.")
        if len(request.embeddings) != 4 * math.prod(shape):
            raise ValueError(f"The embeddings must be {math.prod(shape)} float32 values.")
        embeddings = np.frombuffer(request.embeddings, transport.FLOAT).reshape(shape)
        if not np.isfinite(embeddings).all():
            raise ValueError("The embeddings hold NaN or infinity.")
        return embeddings

    @contextmanager
    def _turn(self, device: str | None, context: grpc.ServicerContext) -> Iterator[None]:
        """Wait in the queue for the backend, or refuse at once if there is no place."""
        with self._counting:
            share = QUEUED_PER_DEVICE if device else QUEUE_LENGTH
            if self._queued.total() >= QUEUE_LENGTH or self._queued[device] >= share:
                context.abort(StatusCode.RESOURCE_EXHAUSTED, "The queue is full. Try again later.")
            self._queued[device] += 1
        try:
            with self._working:
                yield
        finally:
            with self._counting:
                self._queued[device] -= 1

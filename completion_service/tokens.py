"""Per-device credentials: a JSON file of {device name: SHA-256 of its token, in hex}."""

import hashlib
import json
import re
from functools import lru_cache
from pathlib import Path
from typing import Any

import grpc

from fedweave_core.errors import SettingsError
from fedweave_core.progress import log

_HEALTH = "/grpc.health.v1.Health/"


class Tokens(grpc.ServerInterceptor):
    """Refuses a call without a known token before its body is read. Health checks are open."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._devices()

    def device(self, metadata: Any) -> str | None:
        """The device whose token is in a call's metadata. Nobody, while the file is unreadable."""
        scheme, _, token = dict(metadata).get("authorization", "").partition(" ")
        if scheme != "Bearer" or not token:
            return None
        try:
            return self._devices().get(hashlib.sha256(token.encode()).hexdigest())
        except SettingsError as error:
            log.warning("%s", error)
            return None

    def intercept_service(self, continuation: Any, call: Any) -> Any:
        if call.method.startswith(_HEALTH) or self.device(call.invocation_metadata) is not None:
            return continuation(call)
        return grpc.stream_unary_rpc_method_handler(_refuse)

    def _devices(self) -> dict[str, str]:
        try:
            return _by_digest(self._path.read_bytes())
        except (OSError, ValueError, RecursionError) as error:
            raise SettingsError(
                f"Cannot use the tokens file {self._path}: {error}. "
                'It must hold {"DEVICE": "SHA-256 of its token, in hex", ...}.'
            ) from error


@lru_cache(maxsize=1)
def _by_digest(content: bytes) -> dict[str, str]:
    digests = json.loads(content)
    if not isinstance(digests, dict):
        raise ValueError("it is not a JSON object")
    for name, digest in digests.items():
        if not (isinstance(digest, str) and re.fullmatch("[0-9a-fA-F]{64}", digest)):
            raise ValueError(f"the entry for '{name}' is not 64 hex digits")
    return {digest.lower(): name for name, digest in digests.items()}


def _refuse(requests: Any, context: grpc.ServicerContext) -> None:
    context.abort(grpc.StatusCode.UNAUTHENTICATED, "The device's token is missing or unknown.")

"""What both ends of the completion service agree on, beyond the messages."""

import ipaddress
import re
from contextlib import suppress

FLOAT = "<f4"
MAX_MESSAGE_BYTES = 16 * 2**20
KEEPALIVE_MS = 30_000
PROBE_PROMPT = "a photo of 3 small dogs"


def split_address(address: str) -> tuple[str, int]:
    """The host and port of `HOST:PORT`. Raises ValueError for any other form."""
    match = re.fullmatch(r"([\w.-]+|\[[0-9a-fA-F:.]+\]):(\d{1,5})", address, re.ASCII)
    if not match or int(match[2]) > 65535:
        raise ValueError(f"'{address}' is not HOST:PORT, as in 127.0.0.1:50061")
    return match[1], int(match[2])


def is_loopback(address: str) -> bool:
    """Whether traffic to `HOST:PORT` stays on this machine."""
    host, _ = split_address(address)
    with suppress(ValueError):
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    return host.lower() == "localhost"

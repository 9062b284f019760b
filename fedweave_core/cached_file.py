"""What is cached can be made again, so neither a damaged copy nor a full disk stops a job."""

import zlib
from contextlib import suppress
from pathlib import Path

from fedweave_core.paths import write_atomically

_SEAL_BYTES = 4


def sealed(key: bytes, content: bytes) -> bytes:
    """`content` with a checksum, which also ties it to its key."""
    return content + zlib.crc32(content, zlib.crc32(key)).to_bytes(_SEAL_BYTES)


def unsealed(key: bytes, stored: bytes) -> bytes | None:
    """The inverse of `sealed`. None if the bytes have changed."""
    content = stored[:-_SEAL_BYTES]
    return content if sealed(key, content) == stored else None


def keep(path: Path, content: bytes) -> None:
    """Store `content` for `recall`, if the disk allows."""
    with suppress(OSError):
        path.parent.mkdir(mode=0o700, exist_ok=True)
        write_atomically(path, sealed(path.name.encode(), content))


def recall(path: Path) -> bytes | None:
    """What was kept at `path`. None if it is absent or damaged."""
    with suppress(OSError):
        return unsealed(path.name.encode(), path.read_bytes())
    return None

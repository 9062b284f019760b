"""Where fedweave keeps files, and how it writes them."""

import os
import secrets
from contextlib import suppress
from pathlib import Path

import platformdirs


def cache_dir() -> Path:
    """The folder for features, downloads and converted models. `FEDWEAVE_CACHE` moves it."""
    folder = Path(os.environ.get("FEDWEAVE_CACHE") or platformdirs.user_cache_dir("fedweave"))
    with suppress(OSError):  # a job can do without it
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def write_atomically(path: Path, content: bytes, *, mode: int = 0o644) -> None:
    """Replace `path` so that a crash or a full disk leaves the old file or the new one."""
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        with os.fdopen(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)

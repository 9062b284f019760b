"""Fetch an archive into the cache, once."""

import io
import zipfile
from pathlib import Path

from filelock import FileLock

from fedweave_core.errors import DataError
from fedweave_core.paths import cache_dir, write_atomically
from fedweave_core.progress import log, progress

TIMEOUT_SECONDS = 30


def download_zip(url: str, name: str, usual_bytes: int) -> Path:
    """The cached copy of the zip at `url`. A broken download is never kept."""
    path = cache_dir() / name
    if path.exists():
        return path
    try:
        with FileLock(f"{path}.lock"):
            if not path.exists():
                write_atomically(path, _fetch_zip(url, name, usual_bytes))
    except OSError as error:
        raise DataError(
            f"Cannot store a download in {path.parent}: {error.strerror}. Set FEDWEAVE_CACHE to "
            f"another folder, or fetch {url} yourself and pass --set data=FILE.zip."
        ) from error
    return path


def _fetch_zip(url: str, name: str, usual_bytes: int) -> bytes:
    from http.client import HTTPException
    from urllib.request import urlopen

    log.info("Downloading %s", url)
    content = io.BytesIO()
    try:
        with (
            urlopen(url, timeout=TIMEOUT_SECONDS) as response,
            progress(f"{name}, kB", (response.length or usual_bytes) // 1000) as advance,
        ):
            while chunk := response.read(100_000):
                advance(content.write(chunk) // 1000)
                if content.tell() > 5 * usual_bytes:
                    raise OSError("it is far larger than expected")
        if not zipfile.is_zipfile(content):
            raise OSError("what arrived is not a whole zip file")
    except (OSError, HTTPException) as error:
        raise DataError(
            f"Cannot download {url}: {error}. Try again, or fetch it yourself and pass "
            "--set data=FILE.zip."
        ) from error
    return content.getvalue()

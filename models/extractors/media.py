"""Open media files, loose or inside a zip archive, and tell when they have changed."""

import os
import time
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import IO

from fedweave_core.errors import DataError
from fedweave_core.samples import MediaFile

MAX_PIXELS = 80_000_000
MAX_JPEG_PIXELS = 250_000_000
MAX_SECONDS = 3600  # of sound in one cell
MAX_MEMBER_BYTES = 4 * 2**30
_COARSEST_FILE_CLOCK_NS = 2 * 10**9  # FAT, as on SD cards
_READ_ERRORS = (OSError, EOFError, zipfile.BadZipFile, zlib.error)


@contextmanager
def open_media(media: MediaFile) -> Iterator[IO[bytes]]:
    """The bytes of `media` as a seekable stream. A failure to read is a DataError that names it."""
    try:
        if not media.path.is_file():  # opening a pipe would wait for ever
            raise DataError(f"{media.path}: no such file")
        with _open_member(media.path, media.member) if media.member else media.path.open("rb") as f:
            yield f
    except _READ_ERRORS as error:
        raise DataError(f"{media}: {getattr(error, 'strerror', None) or error}") from error


def _open_member(path: Path, member: str) -> IO[bytes]:
    status = path.stat()
    archive = _archive(path, (os.getpid(), status.st_ino, status.st_size, status.st_ctime_ns))
    try:
        if archive.getinfo(member).file_size > MAX_MEMBER_BYTES:
            raise DataError(f"{path}/{member}: over 4 GiB unpacked; unpack the archive first")
        return archive.open(member)
    except KeyError:
        raise DataError(f"{path}/{member}: no such file in the archive") from None
    except RuntimeError as error:  # encrypted, or compressed in a way that Python lacks
        raise DataError(f"{path}/{member}: {error}") from error


@lru_cache(maxsize=16)
def _archive(path: Path, version: tuple[int, ...]) -> zipfile.ZipFile:
    """Kept open, because listing an archive again for each member takes quadratic time."""
    return zipfile.ZipFile(path)


def file_stamp(path: Path) -> str | None:
    """Text that changes whenever the file does. None if it is absent, or too new to be sure."""
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    if 0 <= time.time_ns() - status.st_ctime_ns < _COARSEST_FILE_CLOCK_NS:
        return None
    return f"{path}|{status.st_ino}|{status.st_size}|{status.st_mtime_ns}|{status.st_ctime_ns}"

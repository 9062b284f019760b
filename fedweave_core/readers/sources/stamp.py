"""A cheap sign that data on disk has changed."""

import hashlib
from contextlib import suppress
from pathlib import Path

from fedweave_core.errors import DataError
from fedweave_core.readers.sources.files import walk


def data_stamp(path: Path) -> str:
    """Changes with the file, or with any file under the folder. "" if there is none."""
    try:
        if not path.is_dir():
            return str(path.stat().st_mtime_ns)
        files = []
        for parts, entry in walk(path):
            with suppress(OSError):  # a broken link, or a file that has just gone
                files.append((parts, entry.stat().st_size, entry.stat().st_mtime_ns))
    except (OSError, DataError):
        return ""
    return hashlib.sha256(ascii(sorted(files)).encode()).hexdigest()

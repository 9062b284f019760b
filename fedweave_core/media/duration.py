"""The duration of a file that is to be cut by time."""

from pathlib import Path

from fedweave_core.errors import DataError, needs_extra
from fedweave_core.progress import warn_once
from fedweave_core.samples import Unreadable


def media_duration(path: Path) -> float | Unreadable:
    """The seconds of sound or video that the file really holds."""
    with needs_extra("audio"):
        from fedweave_core.media.length import measure

    if not path.is_file():
        return Unreadable(f"{path}: no such file")
    try:
        with path.open("rb") as file:
            length = measure(file, str(path))
    except DataError as error:
        return Unreadable(str(error))
    except OSError as error:
        return Unreadable(f"{path}: {error.strerror}")
    if length.assumed_rate:
        warn_once(
            f"The {path.suffix} files in {path.parent} give no frame rate, so they are cut as if "
            f"it were {length.assumed_rate:g} a second. If it is another, say 30, give them a "
            f"container: ffmpeg -r 30 -i clip{path.suffix} -c copy clip.mp4"
        )
    return length.seconds or Unreadable(f"{path}: holds no sound or video")

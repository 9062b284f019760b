"""How long a recording is."""

from pathlib import Path

from fedweave_core.errors import needs_extra
from fedweave_core.samples import Unreadable


def media_duration(path: Path) -> float | Unreadable:
    with needs_extra("audio"):
        import av

    if not path.is_file():
        return Unreadable(f"{path}: no such file")
    try:
        # An open file and no protocols, so that a playlist in disguise can fetch nothing.
        with (
            path.open("rb") as file,
            av.open(file, "r", options={"protocol_whitelist": ""}) as media,
        ):
            if media.duration:
                return media.duration / av.time_base
            # Browsers record WebM without a duration.
            ends = ((p.pts + (p.duration or 0)) * p.time_base for p in media.demux() if p.pts)
            return float(max(ends))
    except (OSError, ValueError, av.FFmpegError) as error:
        return Unreadable(f"{path}: cannot tell its length ({error})")

"""Open a file of sound or video with FFmpeg, through PyAV."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any

import av

from fedweave_core.errors import DataError
from fedweave_core.media.wav import read_wav_header
from fedweave_core.progress import warn_once

SLACK_SECONDS = 0.25  # by which whole files differ from their headers
_USUAL_FRAME_RATE = 25


@dataclass(frozen=True)
class Recording:
    name: str
    container: Any
    promised: float | None  # seconds, by the header

    def warn_if_cut_short(self, seconds: float) -> None:
        if self.promised and seconds < self.promised - SLACK_SECONDS:
            warn_once(
                f"{self.name} was cut short. Its first {seconds:.1f} s are used, and the other "
                f"{self.promised - seconds:.1f} s that its header promises are left out."
            )


@contextmanager
def open_recording(file: IO[bytes], name: str) -> Iterator[Recording]:
    """Whatever FFmpeg fails at inside the block is a DataError that names the file."""
    file.seek(0)
    is_mp4 = file.read(8).endswith(b"ftyp")
    file.seek(0)
    wav = read_wav_header(file)
    # An open file and no protocols, so that a playlist in disguise can fetch nothing.
    options = {"protocol_whitelist": "none"} | ({"ignore_length": "1"} if wav.is_outgrown else {})
    hint = ". An MP4 that was never finished has no index; try untrunc on it" if is_mp4 else ""
    try:
        with av.open(file, "r", container_options=options) as container:
            hint = ""
            if container.format.name == "tty":  # FFmpeg would draw a text file as a film
                raise DataError(f"{name}: text, not a recording")
            is_estimate = container.format.name == "aac"
            promised = None if is_estimate else wav.seconds or header_seconds(container)
            yield Recording(name, container, promised)
    except (av.FFmpegError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise DataError(f"{name}: cannot be decoded ({reason}){hint}") from error


def header_seconds(container: Any) -> float | None:
    return container.duration / av.time_base if container.duration else None


def origin(stream: Any) -> float:
    """The time stamp of a stream's beginning, in seconds."""
    return float((stream.start_time or 0) * stream.time_base)


def frame_rate(stream: Any) -> float:
    """For frames without time stamps, as in raw H.264."""
    return float(stream.guessed_rate or _USUAL_FRAME_RATE)


def is_blank(packet: Any) -> bool:
    """Whether it is empty, or the zeros that a file system leaves after a power cut."""
    codec = packet.stream.codec_context
    may_be_zeros = codec is not None and codec.name.startswith(("pcm", "adpcm", "raw"))
    return not packet.size or not (may_be_zeros or any(memoryview(packet)))

"""What a WAV header promises, which after a power cut is not what the file holds."""

import os
import re
import struct
from dataclasses import dataclass
from typing import IO

_PLACEHOLDER = 0x7FFF0000  # a recorder that cannot know the size writes about 2 or 4 GiB
_MOST_CHUNKS = 64
_PEEK_BYTES = 2**16


@dataclass(frozen=True)
class WavHeader:
    seconds: float | None = None  # None if it does not say
    is_outgrown: bool = False  # sound goes on after the end that it gives


def read_wav_header(file: IO[bytes]) -> WavHeader:
    """Says nothing of a file that is no WAV. Rewinds the file."""
    try:
        return _read(file)
    except struct.error:  # FFmpeg will name what is wrong
        return WavHeader()
    finally:
        file.seek(0)


def _read(file: IO[bytes]) -> WavHeader:
    if struct.unpack("4s4x4s", file.read(12)) != (b"RIFF", b"WAVE"):
        return WavHeader()
    bytes_a_second = 0
    for _ in range(_MOST_CHUNKS):
        name, size = struct.unpack("<4sI", file.read(8))
        end = file.tell() + size + size % 2
        if name == b"fmt ":
            (bytes_a_second,) = struct.unpack("<8xI", file.read(12))
        if name == b"data" and bytes_a_second and size < _PLACEHOLDER:
            return WavHeader(size / bytes_a_second, _sound_follows(file, end))
        file.seek(end)
    return WavHeader()


def _sound_follows(file: IO[bytes], position: int) -> bool:
    """Whether the file goes on with something other than padding, tags or another chunk."""
    file.seek(position)
    rest = file.read(_PEEK_BYTES).lstrip(b"\0")
    if len(rest) < 8 or rest.startswith((b"ID3", b"TAG", b"APETAGEX", b"LIST")):
        return False
    size = int.from_bytes(rest[4:8], "little")
    return not (re.fullmatch(rb"[\w ]{4}", rest[:4]) and size <= file.seek(0, os.SEEK_END))

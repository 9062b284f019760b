"""Sound and video as they arrive, cut into cells that give the features of a file's windows.

    extractors = {"camera": make_extractor(video), "microphone": make_extractor(audio)}
    kept = defaultdict(deque)
    for piece in live_pieces("rtsp://camera/stream", extractors):
        kept[piece.modality].append(piece)
        ...  # once a modality's `piece.end` has reached a window's end:
        cell = cell_between(kept[piece.modality], start, end)
        (features,) = extractors[piece.modality].extract([cell])
        ...  # drop the pieces that end before the next window starts, but keep the last of them

`live_pieces` blocks inside FFmpeg while it waits, where Ctrl-C may not reach it, so run it in a
daemon thread.
"""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import av
import numpy as np

from fedweave_core.errors import DataError, SettingsError
from fedweave_core.media.recording import SLACK_SECONDS, frame_rate
from fedweave_core.samples import Clip, Waveform
from models.extractors.audio import Mfcc, Sound
from models.extractors.base import Extractor
from models.extractors.streams import mono, upright, video_stream
from models.extractors.video import Frames

_LONGEST_FRAME_SECONDS = 1.0  # after which a camera counts as silent, and not as still
_STREAM_OPTIONS = {
    "analyzeduration": "500000",  # microseconds; FFmpeg would hold back the first 5 s
    "ignore_length": "1",  # a recorder that writes WAV to a pipe goes on beyond the size it gave
}


@dataclass(frozen=True, slots=True, eq=False)
class Piece:
    """A block of sound or one frame. Times are seconds from its stream's beginning, and rise."""

    modality: str
    start: float
    end: float
    content: Waveform | np.ndarray  # a frame is as its extractor's `shrink` gives it


def live_pieces(
    source: str | Path,
    extractors: Mapping[str, Extractor],
    *,
    format: str | None = None,
    options: Mapping[str, str] | None = None,
) -> Iterator[Piece]:
    """Pieces for each audio and video extractor, by modality name, until the source ends.

    `source` is a file, a named pipe, "-" for stdin, a URL, or a device with its `format`, as in
    "default" with "alsa" or "/dev/video0" with "v4l2". `options` are FFmpeg's, such as
    `framerate` or `sample_rate`. It may open any address, so never take it from a data file.

    A modality that the source has no stream for gets no pieces, and a damaged packet is skipped.
    Raises DataError if the source cannot be opened, holds none of the modalities, or breaks off.
    """
    sound = [name for name, one in extractors.items() if isinstance(one, Mfcc | Sound)]
    video = {name: one for name, one in extractors.items() if isinstance(one, Frames)}
    if others := extractors.keys() - {*sound, *video}:
        raise SettingsError(
            f"The extractor of '{min(others)}' cannot take live sound or video. "
            "Record a file, and use `fedweave predict`."
        )
    try:
        with _open(str(source), format, options or {}) as container:
            streams = list(container.streams.audio[:1]) if sound else []
            if video and (picture := video_stream(container, str(source))):
                streams.append(picture)
            if not streams:
                raise DataError(f"{source}: holds nothing for {' or '.join(extractors)}")
            for start, end, frame, stream in _timed(container, streams):
                if stream.type == "audio":
                    block = Waveform(mono(frame), frame.sample_rate)
                    yield from (Piece(name, start, end, block) for name in sound)
                else:
                    image = upright(frame, stream)
                    yield from (Piece(n, start, end, one.shrink(image)) for n, one in video.items())
    except (av.FFmpegError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise DataError(f"{source}: cannot be read ({reason})") from error


def cell_between(pieces: Iterable[Piece], start: float, end: float) -> Waveform | Clip | None:
    """The cell of a window, from one modality's pieces in order. None if they leave a gap in it."""
    begun = [piece for piece in pieces if piece.start < end]
    first = sum(piece.start <= start for piece in begun) - 1
    inside = begun[max(first, 0) :]
    if not inside:
        return None
    is_sound = isinstance(inside[0].content, Waveform)
    gaps = np.subtract([*(p.start for p in inside), end], [start, *(p.end for p in inside)])
    longest = 0.02 * (end - start) if is_sound else _LONGEST_FRAME_SECONDS
    if gaps.max() > longest or inside[-1].end <= start:
        return None
    contents: list[Any] = [piece.content for piece in inside]
    if not is_sound:
        return Clip(contents, [piece.start - start for piece in inside], end - start)
    rate = contents[0].rate
    if any(block.rate != rate for block in contents):
        return None
    begin = round(inside[0].start * rate)
    samples = np.concatenate([block.samples for block in contents])
    return Waveform(samples[max(round(start * rate) - begin, 0) : round(end * rate) - begin], rate)


def _open(source: str, format: str | None, options: Mapping[str, str]) -> Any:
    is_file = Path(source).is_file()
    address = "pipe:0" if source == "-" else f"file:{source}" if is_file else source
    warnings.filterwarnings("ignore", ".* options: {'ignore_length': '1'}")  # only WAV has it
    defaults = {} if is_file else _STREAM_OPTIONS
    return av.open(address, "r", format=format, container_options={**defaults, **options})


def _timed(container: Any, streams: list[Any]) -> Iterator[tuple[float, float, Any, Any]]:
    clocks = {stream.index: _Clock(stream) for stream in streams}
    for packet in container.demux(streams):
        with suppress(av.InvalidDataError):
            for frame in packet.decode():
                yield *clocks[packet.stream.index].place(frame), frame, packet.stream


class _Clock:
    """Follows a stream's time stamps over a gap, but never back, as when a camera restarts."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self._origin: float | None = None
        self._start = self._end = 0.0

    def place(self, frame: Any) -> tuple[float, float]:
        is_sound = self._stream.type == "audio"
        start = self._end
        if frame.time is not None:
            if self._origin is None or frame.time - self._origin < self._start - SLACK_SECONDS:
                self._origin = frame.time - start
            stamp = frame.time - self._origin
            # Sound is counted in samples, which are finer than most time stamps.
            if not is_sound or stamp > start + SLACK_SECONDS:
                start = max(stamp, self._start)
        lasts = frame.samples / frame.sample_rate if is_sound else 1 / frame_rate(self._stream)
        self._start, self._end = start, start + lasts
        return self._start, self._end

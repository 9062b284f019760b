"""How long a recording is. A header may give no length, or that of a file which was cut short."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any

import av

from fedweave_core.media.recording import (
    SLACK_SECONDS,
    frame_rate,
    header_seconds,
    is_blank,
    open_recording,
    origin,
)

_RAW_VIDEO = ("h264", "hevc", "mjpeg", "jpeg_pipe", "mpjpeg")


@dataclass(frozen=True)
class Length:
    seconds: float
    last_stamps: dict[int, float]  # by stream, if the header gives no length
    assumed_rate: float | None = None  # frames a second, if the file does not say


def measure(file: IO[bytes], name: str) -> Length:
    """Reads only the end of a file whose header is right. Warns of one that was cut short."""
    with open_recording(file, name) as recording:
        header = header_seconds(recording.container)
        if header and _ends_at(recording.container, header):
            recording.warn_if_cut_short(header)
            return Length(header, {})
    with open_recording(file, name) as recording:
        container = recording.container
        seconds, last_stamps = _scan(container)
        recording.warn_if_cut_short(seconds)
        video = container.streams.video[0] if container.format.name in _RAW_VIDEO else None
        assumed = frame_rate(video) if video and not video.codec_context.framerate else None
        return Length(seconds, {} if header else last_stamps, assumed)


def _ends_at(container: Any, seconds: float) -> bool:
    begin = container.start_time or 0
    with suppress(av.FFmpegError):
        container.seek(begin + int(max(seconds - 1, 0) * av.time_base))
        end = _scan(container)[0]
        # Some formats count their length from zero, and not from their first frame.
        return -SLACK_SECONDS <= seconds - end <= SLACK_SECONDS + max(begin, 0) / av.time_base
    return False


def _scan(container: Any) -> tuple[float, dict[int, float]]:
    """Where the packets from here on end, and the last time stamp of each stream."""
    begin = (container.start_time or 0) / av.time_base
    end, last_stamps, counts = 0.0, dict[int, float](), Counter[int]()
    with suppress(av.InvalidDataError):
        for packet in container.demux():
            stream = packet.stream
            is_video = stream.type == "video"
            if is_blank(packet) or packet.is_discard or (is_video and packet.is_corrupt):
                continue
            counts[stream.index] += 1
            stamp = packet.dts if packet.pts is None and container.duration else packet.pts
            if stamp is not None:
                time = float(stamp * stream.time_base)
                lasts = float((packet.duration or 0) * stream.time_base)
                end = max(end, time + lasts - begin)
                last = max(last_stamps.get(stream.index, 0), time - origin(stream))
                last_stamps[stream.index] = last
            elif is_video:
                end = max(end, counts[stream.index] / frame_rate(stream))
    return end, last_stamps

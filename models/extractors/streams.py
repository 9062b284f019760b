"""Decode sound and video with FFmpeg, through PyAV."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import av
import numpy as np
import soxr

from fedweave_core.errors import DataError
from fedweave_core.media.length import Length, measure
from fedweave_core.media.recording import (
    SLACK_SECONDS,
    Recording,
    frame_rate,
    is_blank,
    open_recording,
    origin,
)
from fedweave_core.samples import MediaFile, Waveform
from models.extractors.media import MAX_PIXELS, MAX_SECONDS, file_stamp, open_media

if TYPE_CHECKING:
    from PIL import Image

_SEEK_BEYOND_SECONDS = 3.0  # anything nearer is quicker to reach by decoding
_WARM_UP_SECONDS = 0.5  # a lossy codec's first frames after a seek are wrong
_USUAL_KEY_FRAME_GAP = 10.0
_LOWEST_RATE = 100


@contextmanager
def _opened(media: MediaFile) -> Iterator[Recording]:
    with open_media(media) as file, open_recording(file, str(media)) as recording:
        yield recording


def _seek(container: Any, stream: Any, seconds: float) -> None:
    container.seek(int((origin(stream) + seconds) / stream.time_base), stream=stream)


def read_sound(cell: MediaFile | Waveform, rate: int) -> np.ndarray:
    """Mono samples in -1..1 at `rate`. Empty for a video that has no sound."""
    if isinstance(cell, Waveform):
        return _resampled([cell], rate, "the live sound")
    with _opened(cell) as recording:
        sound = _resampled(_sound_blocks(recording, cell), rate, str(cell))
        container = recording.container
        is_still = container.format.name.startswith("image2") or "_pipe" in container.format.name
        if sound.size or (container.streams.video and not is_still):
            return sound
    where = f" after {cell.start:g} s" if cell.start else ""
    raise DataError(f"{cell}: holds no sound{where}")


def _resampled(blocks: Iterable[Waveform], rate: int, name: str) -> np.ndarray:
    parts = []
    resampler = None
    for block in blocks:
        if block.rate < _LOWEST_RATE:
            raise DataError(f"{name}: {block.rate} samples a second is a signal, not sound")
        resampler = resampler or soxr.ResampleStream(block.rate, rate, 1)
        parts.append(resampler.resample_chunk(np.asarray(block.samples, np.float32)))
    if not resampler:
        return np.zeros(0, np.float32)
    sound = np.concatenate([*parts, resampler.resample_chunk(np.zeros(0, np.float32), last=True)])
    if not np.isfinite(sound).all():
        raise DataError(f"{name}: some of its samples are not numbers")
    return sound if sound.size else np.zeros(1, np.float32)


def _sound_blocks(recording: Recording, media: MediaFile) -> Iterator[Waveform]:
    container = recording.container
    if not container.streams.audio:
        return
    stream = container.streams.audio[0]
    start, end = media.start or 0.0, np.inf if media.end is None else media.end
    too_long = f"{media}: over {MAX_SECONDS // 60} minutes; cut it with `start` and `end` columns"
    if min(end, (container.duration or 0) / av.time_base) - start > MAX_SECONDS + 1:
        raise DataError(too_long)
    position = None if start > _SEEK_BEYOND_SECONDS else 0
    if position is None:
        _seek(container, stream, start - _WARM_UP_SECONDS)
    for frame in _decoded(container.demux(stream)):
        rate = frame.sample_rate
        if position is None:
            position = round(((frame.time or 0) - origin(stream)) * rate)
        first = max(round(start * rate) - position, 0)
        last = round(min(end * rate - position, frame.samples))
        position += frame.samples
        if last <= 0:
            return
        if position / rate - start > MAX_SECONDS + 1:
            raise DataError(too_long)
        if first < last:
            yield Waveform(mono(frame)[first:last], rate)
    if position and position / rate < (recording.promised or 0) - SLACK_SECONDS:
        _length(media)  # which warns, unless the picture goes on after the sound


def mono(frame: Any) -> np.ndarray:
    """FFmpeg's converter would take longer to set up than a short recording takes to decode."""
    raw = frame.to_ndarray()
    channels = raw if frame.format.is_planar else raw.reshape(frame.samples, -1).T
    mean = channels.mean(0, dtype=np.float32)
    if raw.dtype.kind == "f":
        return mean
    return mean / 2.0 ** (8 * raw.itemsize - 1) - (raw.dtype.kind == "u")


def _decoded(packets: Iterator[Any]) -> Iterator[Any]:
    """Frames up to the end, or up to where a recorder lost power."""
    started = False
    try:
        for packet in packets:
            for frame in packet.decode():
                started = True
                yield frame
    except av.InvalidDataError:
        if not started or not all(map(is_blank, packets)):
            raise


def moments(count: int, start: float, end: float) -> np.ndarray:
    """Evenly spread times. Each is a little late, so that rounding never picks the frame before."""
    return start + (np.arange(count) + 0.5) / count * (end - start) + 1e-6


def video_stream(container: Any, name: str) -> Any:
    """The stream to show, or None."""
    stream = container.streams.best("video")
    if stream is None or stream.codec_context is None:
        return None
    if stream.codec_context.width * stream.codec_context.height > MAX_PIXELS:
        raise DataError(f"{name}: over {MAX_PIXELS // 10**6} megapixels; shrink it")
    return stream


def read_frames(media: MediaFile, count: int) -> Iterator["Image.Image"]:
    """The frames on show at `count` evenly spread moments, upright."""
    with _opened(media) as recording:
        container = recording.container
        if (stream := video_stream(container, str(media))) is None:
            raise DataError(f"{media}: holds no video")
        stream.codec_context.thread_count = 1  # clips are already decoded side by side
        start, duration = media.start or 0.0, _duration(stream, _length(media))
        if start and start >= duration:
            raise DataError(f"{media}: holds no video after {start:g} s")
        end = duration if media.end is None else min(media.end, duration)
        frames = _timed_frames(container, stream, start)
        shown, (time, coming) = None, next(frames, (np.inf, None))
        for moment in moments(count, start, end):
            if moment - time > _SEEK_BEYOND_SECONDS and coming and coming.time is not None:
                # Without an index, as in a dashcam's .ts, a seek can land past the key frame.
                for margin in (0, _USUAL_KEY_FRAME_GAP, moment + 1):
                    _seek(container, stream, moment - margin)
                    frames = _timed_frames(container, stream)
                    time, coming = next(frames, (np.inf, None))
                    if time <= moment:
                        break
            while coming is not None and (shown is None or time <= moment):
                shown, (time, coming) = coming, next(frames, (np.inf, None))
            if shown is None:
                raise DataError(f"{media}: holds no frames")
            yield upright(shown, stream)


def _duration(stream: Any, length: Length) -> float:
    if stream.duration:
        return min(float(stream.duration * stream.time_base), length.seconds)
    return length.last_stamps.get(stream.index, length.seconds)


def _length(media: MediaFile) -> Length:
    """Measured once for all the windows of a file."""
    stamp = file_stamp(media.path) or object()
    return _measured(replace(media, start=None, end=None), stamp)


@lru_cache(maxsize=64)
def _measured(media: MediaFile, stamp: object) -> Length:
    with open_media(media) as file:
        return measure(file, str(media))


def _timed_frames(container: Any, stream: Any, start: float = 0) -> Iterator[tuple[float, Any]]:
    """With their times. Frames before `start` may be left out."""
    packets, skipped = container.demux(stream), 0
    # A raw stream cannot seek. Without B-frames its packets are in order, and can be counted off.
    if (
        start
        and container.format.name in ("h264", "hevc")
        and not stream.codec_context.has_b_frames
    ):
        since_key_frame: list[Any] = []
        for index, packet in enumerate(itertools.islice(packets, int(start * frame_rate(stream)))):
            if packet.is_keyframe:
                since_key_frame, skipped = [], index
            since_key_frame.append(packet)
        packets = itertools.chain(since_key_frame, packets)
    for index, frame in enumerate(_decoded(packets), skipped):
        if frame.time is None:
            yield index / frame_rate(stream), frame
        else:
            yield frame.time - origin(stream), frame


def upright(frame: Any, stream: Any) -> "Image.Image":
    """The frame as a player shows it."""
    stretch = min(max(stream.sample_aspect_ratio or 1, 0.25), 4)
    image = frame.to_image(width=max(1, round(frame.width * stretch)), height=frame.height)
    return image.rotate(frame.rotation, expand=True) if frame.rotation else image

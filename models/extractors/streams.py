"""Decode sound and video with FFmpeg, through PyAV."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import av
import numpy as np
import soxr

from fedweave_core.errors import DataError
from fedweave_core.samples import MediaFile
from models.extractors.media import MAX_PIXELS, MAX_SECONDS, open_media

if TYPE_CHECKING:
    from PIL import Image

_SEEK_BEYOND_SECONDS = 3.0  # anything nearer is quicker to reach by decoding
_WARM_UP_SECONDS = 0.5  # a lossy codec's first frames after a seek are wrong
_USUAL_KEY_FRAME_GAP = 10.0
_LOWEST_RATE = 100


@contextmanager
def _opened(media: MediaFile) -> Iterator[Any]:
    # A playlist must not make FFmpeg fetch other files or addresses.
    options = {"protocol_whitelist": "none"}
    with open_media(media) as file:
        try:
            with av.open(file, "r", container_options=options) as opened:
                if opened.format.name == "tty":  # FFmpeg would draw a text file as a film
                    raise DataError(f"{media}: text, not a recording")
                yield opened
        except (av.FFmpegError, ValueError) as error:
            reason = getattr(error, "strerror", None) or error
            raise DataError(f"{media}: cannot be decoded ({reason})") from error


def _origin(stream: Any) -> float:
    return float((stream.start_time or 0) * stream.time_base)


def _seek(container: Any, stream: Any, seconds: float) -> None:
    container.seek(int((_origin(stream) + seconds) / stream.time_base), stream=stream)


def read_sound(media: MediaFile, rate: int) -> np.ndarray:
    """Mono samples in -1..1 at `rate`. Empty for a video that has no sound."""
    with _opened(media) as container:
        is_still = container.format.name.startswith("image2") or "_pipe" in container.format.name
        is_video = bool(container.streams.video) and not is_still
        parts = []
        resampler = None
        for samples, source_rate in _sound_blocks(container, media):
            resampler = resampler or soxr.ResampleStream(source_rate, rate, 1)
            parts.append(resampler.resample_chunk(samples))
    if resampler:
        parts.append(resampler.resample_chunk(np.zeros(0, np.float32), last=True))
        sound = np.concatenate(parts)
        if not np.isfinite(sound).all():
            raise DataError(f"{media}: some of its samples are not numbers")
        return sound if sound.size else np.zeros(1, np.float32)
    if is_video:
        return np.zeros(0, np.float32)
    where = f" after {media.start:g} s" if media.start else ""
    raise DataError(f"{media}: holds no sound{where}")


def _sound_blocks(container: Any, media: MediaFile) -> Iterator[tuple[np.ndarray, int]]:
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
    for frame in _decoded(container, stream):
        rate = frame.sample_rate
        if rate < _LOWEST_RATE:
            raise DataError(f"{media}: {rate} samples a second is a signal, not sound")
        if position is None:
            position = round(((frame.time or 0) - _origin(stream)) * rate)
        first = max(round(start * rate) - position, 0)
        last = round(min(end * rate - position, frame.samples))
        position += frame.samples
        if last <= 0:
            return
        if position / rate - start > MAX_SECONDS + 1:
            raise DataError(too_long)
        if first < last:
            yield _mono(frame)[first:last], rate


def _mono(frame: Any) -> np.ndarray:
    """FFmpeg's converter would take longer to set up than a short recording takes to decode."""
    raw = frame.to_ndarray()
    channels = raw if frame.format.is_planar else raw.reshape(frame.samples, -1).T
    mono = channels.mean(0, dtype=np.float32)
    if raw.dtype.kind == "f":
        return mono
    return mono / 2.0 ** (8 * raw.itemsize - 1) - (raw.dtype.kind == "u")


def _decoded(container: Any, stream: Any) -> Iterator[Any]:
    """Frames up to the end, or up to where a recorder lost power."""
    started = False
    try:
        for frame in container.decode(stream):
            started = True
            yield frame
    except av.InvalidDataError:
        if not started or sum(packet.size > 0 for packet in container.demux(stream)):
            raise


def read_frames(media: MediaFile, count: int) -> Iterator["Image.Image"]:
    """The frames on show at `count` evenly spread moments, upright."""
    with _opened(media) as container:
        stream = container.streams.best("video")
        if stream is None or stream.codec_context is None:
            raise DataError(f"{media}: holds no video")
        if stream.width * stream.height > MAX_PIXELS:
            raise DataError(f"{media}: over {MAX_PIXELS // 10**6} megapixels; shrink it")
        stream.codec_context.thread_count = 1  # clips are already decoded side by side
        start, duration = media.start or 0.0, _duration(media, container, stream)
        if start and start >= duration:
            raise DataError(f"{media}: holds no video after {start:g} s")
        end = duration if media.end is None else min(media.end, duration)
        frames = _timed_frames(container, stream)
        shown, (time, coming) = None, next(frames, (np.inf, None))
        for moment in start + (np.arange(count) + 0.5) / count * (end - start):
            if moment - time > _SEEK_BEYOND_SECONDS and coming and coming.time is not None:
                # Without an index, as in a dashcam's .ts, a seek can land past the key frame.
                for margin in (0, _USUAL_KEY_FRAME_GAP, moment + 1):
                    _seek(container, stream, moment - margin)
                    frames = _timed_frames(container, stream)
                    time, coming = next(frames, (np.inf, None))
                    if time <= moment:
                        break
            while coming is not None and (shown is None or time <= moment + 1e-6):
                shown, (time, coming) = coming, next(frames, (np.inf, None))
            if shown is None:
                raise DataError(f"{media}: holds no frames")
            yield _upright(shown, stream)


def _duration(media: MediaFile, container: Any, stream: Any) -> float:
    if stream.duration:
        return float(stream.duration * stream.time_base)
    if container.duration:
        return container.duration / av.time_base
    with _opened(media) as again:  # browsers and cameras that stream write no duration
        times = [packet.pts for packet in again.demux(again.streams[stream.index]) if packet.size]
    if None in times:
        return len(times) / float(stream.guessed_rate or 25)
    return float(max(times, default=0) * stream.time_base) - _origin(stream)


def _timed_frames(container: Any, stream: Any) -> Iterator[tuple[float, Any]]:
    for index, frame in enumerate(_decoded(container, stream)):
        if frame.time is None:
            yield index / float(stream.guessed_rate or 25), frame
        else:
            yield frame.time - _origin(stream), frame


def _upright(frame: Any, stream: Any) -> "Image.Image":
    stretch = min(max(stream.sample_aspect_ratio or 1, 0.25), 4)
    image = frame.to_image(width=max(1, round(frame.width * stretch)), height=frame.height)
    return image.rotate(frame.rotation, expand=True) if frame.rotation else image

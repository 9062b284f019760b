"""`fedweave listen`: read sources into a stream, and keep up with them."""

import math
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from fedweave.prediction.live.feeds import SECONDS_BETWEEN_WARNINGS, Feed, MediaFeed, RowFeed
from fedweave.prediction.live.sources import STDIN, arriving_bytes
from fedweave.prediction.live.stream import Answer, Stream
from fedweave.prediction.loose_files import kinds_of_file
from fedweave_core.errors import DataError, SettingsError, suggest
from fedweave_core.modality import TIMED_KINDS, Modality
from fedweave_core.progress import log

MAX_LAG_SECONDS = 3.0
_IDLE_SECONDS = 0.2


def listen(
    stream: Stream,
    sources: Sequence[str],
    *,
    max_lag: float = MAX_LAG_SECONDS,
    from_end: bool = False,
    baud: int | None = None,
    header: Sequence[str] | None = None,
    options: Mapping[str, str] | None = None,
) -> Iterator[Answer]:
    """Until all `sources` end. Each is an address, or `SENSOR=ADDRESS`."""
    arrived, feeds, is_recorded = threading.Event(), list[Feed](), True
    parsed = [_parsed(source, stream.modalities) for source in sources or [STDIN]]
    _refuse_repeats([name for names, _ in parsed for name in names], "The sensor")
    _refuse_repeats([address for _, address in parsed], "The source")
    try:
        for names, address in parsed:
            title = "stdin" if address == STDIN else address
            if names and stream.modalities[names[0]].kind != "signal":
                feeds.append(media := MediaFeed(title, names, stream))
                media.start(media.pieces(address, options or {}), arrived)
                is_recorded &= Path(address).is_file()
            else:
                feeds.append(RowFeed(title, names, stream, header))
                feeds[-1].start(arriving_bytes(address, baud=baud, from_end=from_end), arrived)
                is_recorded = False
        yield from _answers(stream, feeds, arrived, math.inf if is_recorded else max_lag)
    finally:
        for feed in feeds:
            feed.stop()


def _answers(
    stream: Stream, feeds: Sequence[Feed], arrived: threading.Event, max_lag: float
) -> Iterator[Answer]:
    pace, began, has_answered = _Pace(stream, max_lag), time.monotonic(), False
    while not all(feed.has_ended for feed in feeds):
        arrived.clear()
        stream.update()
        has_moved = any([feed.pass_on() for feed in feeds])  # noqa: C419 (every feed)
        stream.windows.notice_silence()
        # A source that has yet to show its sensors is waited for as they would be.
        is_known = all(feed.names or feed.has_ended for feed in feeds)
        if is_known or time.monotonic() - began > stream.patience:
            for answer in stream.answers(pace.horizon):
                has_moved = has_answered = True
                yield answer
                pace.note_answer()
        if not has_moved:
            arrived.wait(_IDLE_SECONDS)
            pace.note_idle()
    if not (last := stream.close()) and not has_answered:
        length = f"{stream.windows.window:g} {'s' if stream.windows.in_seconds else 'steps'}"
        raise DataError(
            f"{' and '.join(feed.title for feed in feeds)} ended with no whole window of {length}. "
            "Check the times and gaps, or give a short recording to `fedweave predict`."
        )
    yield from last


class _Pace:
    """Tells how far the answers have fallen behind since there was last time to wait.

    Data that comes late or in a burst loses no window, as long as it is answered in real time.
    """

    def __init__(self, stream: Stream, max_lag: float) -> None:
        self._stream, self._max_lag = stream, max_lag
        self._anchor: tuple[float, float] | None = None  # a moment, and the next window's end then
        self._windows, self._warned = stream.windows, -math.inf

    def note_idle(self) -> None:
        self._anchor = None

    def note_answer(self) -> None:
        """From the first one on, which may have had to load an extractor."""
        if not self._anchor or self._windows is not self._stream.windows:
            self._windows = self._stream.windows
            self._anchor = time.monotonic(), self._windows.next_span[1]

    def horizon(self) -> float:
        windows, now = self._stream.windows, time.monotonic()
        if not (self._anchor and windows.in_seconds and windows is self._windows):
            return -math.inf
        horizon = self._anchor[1] + now - self._anchor[0] - self._max_lag
        if windows.next_span[1] < horizon and now - self._warned > SECONDS_BETWEEN_WARNINGS:
            self._warned = now
            log.warning("The answers fall behind, so windows are skipped. Try a longer `--stride`.")
        return horizon


def _parsed(source: str, modalities: Mapping[str, Modality]) -> tuple[list[str], str]:
    """The source's sensors, or none for rows that will show them; and its address."""
    timed = {name: own for name, own in modalities.items() if own.kind in TIMED_KINDS}
    media = {name: own.column or name for name, own in timed.items() if own.kind != "signal"}
    name, is_named, address = source.partition("=")
    if is_named and name in timed:
        is_video = timed[name].kind == "video"
        return [n for n in media if media[n] == media[name]] if is_video else [name], address
    if is_named and name.isidentifier() and not Path(source).exists():
        raise SettingsError(f"The model has no live sensor '{name}'. {suggest(name, timed)}")
    is_media = ":" in source or kinds_of_file(Path(source)) & {"audio", "video"}
    if not media or (len(media) < len(timed) and not is_media):
        return [], source
    if len(set(media.values())) > 1:
        raise SettingsError(
            f"{source} could be for {' or '.join(media)}. Say which, as in `{min(media)}=SOURCE`."
        )
    return list(media), source


def _refuse_repeats(given: Sequence[str], what: str) -> None:
    if repeated := [name for name in given if given.count(name) > 1]:
        raise SettingsError(f"{what} '{repeated[0]}' is given twice. Give it once.")

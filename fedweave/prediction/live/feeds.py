"""From what a source sends to a stream's windows. A thread waits on each source."""

import re
import threading
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedweave.prediction.live.sources import STDIN, Restart
from fedweave.prediction.live.stream import Stream
from fedweave.prediction.loose_files import told_apart, with_prefix
from fedweave_core.errors import DataError, RunError, SettingsError, needs_extra
from fedweave_core.modality import Modality
from fedweave_core.progress import log
from fedweave_core.readers.signals.layout import HEAD_LINES
from fedweave_core.readers.signals.stream import LineReader, has_header

if TYPE_CHECKING:
    from models.extractors.live import Piece

MAX_LINE_BYTES = 1 << 20
SECONDS_BETWEEN_WARNINGS = 60

_WAITING_BYTES = 1 << 23  # after which the source must wait
_WAITING_PIECES = 128
_LEAST_BYTES = 64  # that an item takes
_BYTES_AT_ONCE = 1 << 17
_ROWS_TO_DECIDE = 20
_SECONDS_TO_DECIDE = 2.0  # after which a slow sensor's few rows must do
_RETRY_SECONDS = 1.0
_END = object()
_LINE_WITHOUT_NUMBERS = re.compile(rb"^(?:[^\d\n]|(?<=[A-Za-z_^])\d++)++$", re.MULTILINE)


class Feed:
    """`names` are the sensors that it is known to have."""

    _at_once = _BYTES_AT_ONCE

    def __init__(self, title: str, names: Sequence[str], stream: Stream) -> None:
        self.title, self.names, self.has_ended = title, list(names), False
        self._stream, self._warned = stream, -float("inf")
        self._waiting: deque[Any] = deque()
        self._size, self._room = 0, threading.Condition()
        self._stopped = threading.Event()

    def start(self, items: Iterator[Any], arrived: threading.Event) -> None:
        def put(item: Any) -> None:
            with self._room:
                self._room.wait_for(lambda: self._size < _WAITING_BYTES or self._stopped.is_set())
                self._waiting.append(item)
                self._size += self._size_of(item)
            arrived.set()

        def forward() -> None:
            try:
                for item in items:
                    if self._stopped.is_set():
                        return
                    if item:
                        put(item)
                put(_END)
            except Exception as error:
                put(error)

        threading.Thread(target=forward, daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()
        self._take()

    def pass_on(self) -> bool:
        """Give the stream what has arrived, if it needs any. False if nothing has changed."""
        windows = self._stream.windows
        names = [name for name in self.names if name in self._stream.modalities]
        windows.expect(names)
        if self.has_ended or (names and not any(map(windows.lacks, names))):
            windows.end(names if self.has_ended else ())
            return False
        items = self._take()
        if items and isinstance(items[-1], Exception):
            raise items[-1]
        self.has_ended = bool(items) and items[-1] is _END
        self._accept(items[:-1] if self.has_ended else items)
        return bool(items)

    def _accept(self, items: list[Any]) -> None:
        raise NotImplementedError

    def _size_of(self, item: Any) -> int:
        return _LEAST_BYTES + (len(item) if isinstance(item, bytes) else 0)

    def _take(self) -> list[Any]:
        items: list[Any] = []
        with self._room:
            rest = self._size - self._at_once
            while self._waiting and self._size > rest:
                items.append(self._waiting.popleft())
                self._size -= self._size_of(items[-1])
            self._room.notify()
        return items

    def _warn(self, warning: str) -> None:
        """A bad cable must not fill the disk with the log."""
        if time.monotonic() - self._warned > SECONDS_BETWEEN_WARNINGS:
            self._warned = time.monotonic()
            log.warning("%s.", warning)


class RowFeed(Feed):
    """A logger's lines. Without `names`, its first lines tell which sensors it has."""

    def __init__(
        self, title: str, names: Sequence[str], stream: Stream, header: Sequence[str] | None
    ) -> None:
        super().__init__(title, names, stream)
        self._given, self._header = list(names), header
        self._readers: dict[str, LineReader] = {}
        self._read_for: Mapping[str, Modality] = {}
        self._head = b""  # the lines that the readers were made from
        self._unread, self._is_deciding, self._began = b"", True, float("inf")

    def _accept(self, items: list[Any]) -> None:
        if self.names and self._stream.modalities.keys().isdisjoint(self.names):
            self._unread = b""  # until a model has a use for it again
            return
        if self._readers and self._read_for is not self._stream.modalities:
            self._renew_readers()
        self._began = min(self._began, time.monotonic()) if items else self._began
        for item in items:
            if isinstance(item, Restart):
                self._read_whole_lines()
                self._restart(item.old_lines)
            else:
                self._unread += item
        self._unread += b"\n" * self.has_ended
        self._read_whole_lines()

    def _restart(self, old_lines: bytes) -> None:
        self._unread, self._is_deciding, self._began = old_lines, True, time.monotonic()
        if old_lines and self._decide(old_lines, is_urgent=True):
            for reader in self._readers.values():
                reader.read(old_lines)
            self._unread = b""

    def _read_whole_lines(self) -> None:
        while rest := self._read_to_other_header():
            self._restart(b"")
            self._unread = rest

    def _read_to_other_header(self) -> bytes:
        """What is unread from there on. A logger may begin again with other columns or units."""
        end = (self._unread.rfind(b"\n") + 1) or (self._unread.rfind(b"\r") + 1)
        if len(self._unread) - end > MAX_LINE_BYTES:
            raise DataError(
                f"{self.title} has a line of over 1 MiB. Is it text, at the right baud?"
            )
        lines, is_urgent = self._unread[:end], time.monotonic() - self._began > _SECONDS_TO_DECIDE
        if not lines or ((is_new := self._is_deciding) and not self._decide(lines, is_urgent)):
            return b""
        others = (
            header.start()
            for header in self._headers(lines, int(is_new))
            if all(header[0] != own[0] for own in islice(self._headers(self._head), 1))
        )
        read = next(others, end)
        lines, self._unread = lines[:read], self._unread[read:]
        self._stream.windows.expect(self._readers)
        for name, reader in self._readers.items():
            batch = reader.read(lines)
            for loss in batch.losses:
                self._warn(loss)
            self._stream.windows.add_rows(name, batch.times, batch.values)
        return self._unread if read < end else b""

    def _headers(self, lines: bytes, start: int = 0) -> Iterator[re.Match[bytes]]:
        """The lines that name all channels of a sensor."""
        for line in _LINE_WITHOUT_NUMBERS.finditer(lines, start):
            words = _words(line[0].decode(errors="replace"))
            channels = (self._read_for[name].channels for name in self._readers)
            if any(own and _words(" ".join(own)) <= words for own in channels):
                yield line

    def _decide(self, lines: bytes, is_urgent: bool) -> bool:
        """Whether the layout is known. It may take a preamble and some rows to show."""
        first = lines.splitlines(keepends=True)[: 2 * HEAD_LINES]
        is_last_try = self.has_ended or len(first) >= 2 * HEAD_LINES
        head = b"".join(first)
        if self._readers and not has_header(head, self._read_for[self.names[0]]):
            # The next file goes on as the last did.
            self._is_deciding = not (is_last_try or is_urgent or len(first) > _ROWS_TO_DECIDE)
            return not self._is_deciding
        try:
            readers = self._readers_for(head)
        except DataError as error:
            if is_last_try:
                raise
            if is_urgent and len(first) >= _ROWS_TO_DECIDE:
                self._warn(f"{error}. Waiting for more lines")
            return False
        rows = min(reader.rows_seen for reader in readers.values())
        if rows >= (3 if is_urgent else _ROWS_TO_DECIDE) or is_last_try:
            self._use(readers, head)
        return not self._is_deciding

    def _renew_readers(self) -> None:
        try:
            readers = self._readers_for(self._head)
        except DataError as error:
            raise RunError(f"The new model cannot use this source. {error}") from None
        for reader in readers.values():
            reader.read(self._head)
        self._use(readers, self._head)

    def _use(self, readers: dict[str, LineReader], head: bytes) -> None:
        self._readers, self._head, self.names = readers, head, list(readers)
        self._read_for, self._is_deciding = self._stream.modalities, False

    def _readers_for(self, head: bytes) -> dict[str, LineReader]:
        readers, errors = {}, [DataError(f"{self.title}: the model has no signal for it")]
        for name, modality in self._stream.modalities.items():
            if modality.kind != "signal" or (self._given and name not in self._given):
                continue
            own = modality.model_copy(update={"header": self._header or modality.header})
            try:
                readers[name] = LineReader(self.title, head, own)
            except DataError as error:
                errors.append(error)
                with suppress(DataError):
                    readers[name] = LineReader(self.title, head, with_prefix(name, own))
        if not readers:
            raise errors[-1]
        columns = {name: reader.columns for name, reader in readers.items()}
        known = [name for name in self.names if name in readers]
        if not (names := told_apart(Path(self.title), columns) or known):
            raise SettingsError(
                f"{self.title} could be from {' or '.join(readers)}. Say which, as in "
                f"`{next(iter(readers))}=SOURCE`, or name its columns with `--header`."
            )
        return {name: readers[name] for name in names}


def _words(text: str) -> set[str]:
    return set(re.split(r"[\W_]+", text.casefold())) - {""}


class MediaFeed(Feed):
    """Sound and video from anything that FFmpeg opens."""

    _at_once = _WAITING_BYTES

    def _size_of(self, item: Any) -> int:
        return _WAITING_BYTES // _WAITING_PIECES

    def pieces(self, address: str, options: Mapping[str, str]) -> Iterator["Piece"]:
        """A device or an address is opened again when it breaks off."""
        with needs_extra("audio"):
            import av

            from models.extractors.live import live_pieces

        prefix, _, rest = address.partition(":")
        has_format = rest and prefix in av.formats_available and not rest.startswith("//")
        source, form = (rest, prefix) if has_format else (address, None)
        path = Path(source)
        ends = source == STDIN or path.is_file() or path.is_fifo()
        extractors = {name: self._stream.model.extractors[name] for name in self.names}

        def opened_again() -> Iterator["Piece"]:
            shift, last, heard = 0.0, None, 0.0
            while True:
                try:
                    for piece in live_pieces(source, extractors, format=form, options=options):
                        last = replace(piece, start=piece.start + shift, end=piece.end + shift)
                        heard = time.monotonic()
                        yield last
                    if ends:
                        return
                except DataError as error:
                    if ends or last is None:
                        raise
                    self._warn(f"{error}. Trying again")
                time.sleep(_RETRY_SECONDS)
                shift = last.end + time.monotonic() - heard if last else 0.0

        return opened_again()

    def _accept(self, items: list[Any]) -> None:
        for name in self.names:
            if name in self._stream.modalities and (
                own := [p for p in items if p.modality == name]
            ):
                self._stream.windows.add_pieces(name, own)

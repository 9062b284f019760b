"""Features on disk, found by the content of a cell. Any number of processes may share them."""

import hashlib
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from itertools import compress

import numpy as np

from client_app.data.cache_store import Store, remove_store
from fedweave_core.errors import DataError
from fedweave_core.paths import cache_dir
from fedweave_core.progress import progress
from fedweave_core.samples import Cell, Clip, MediaFile, Unreadable, Waveform
from models.extractors.media import file_stamp, open_media

SPARE_ENTRIES = 10_000
UNUSED_SECONDS = 30 * 86400

_FOLDER = "features-v2"
_FILES_PER_WRITE = 64
_FLOAT = np.dtype("<f4")

_Place = tuple[str, str | None]


class FeatureCache:
    """The vectors of one extractor."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def read(self, keys: Sequence[bytes]) -> Iterator[tuple[bytes, np.ndarray]]:
        return ((key, np.frombuffer(value, _FLOAT)) for key, value in self._store.read(keys))

    def write(self, vectors: Mapping[bytes, np.ndarray]) -> None:
        self._store.write({key: v.astype(_FLOAT).tobytes() for key, v in vectors.items()})


@contextmanager
def open_cache(fingerprint: str) -> Iterator[FeatureCache]:
    """The cache of the extractor with this fingerprint."""
    with _open_store(fingerprint) as store:
        yield FeatureCache(store)


def content_keys(cells: Sequence[Cell]) -> list[bytes | Unreadable | None]:
    """A digest of each cell's content. A file is read only if it changed since the last time."""
    files = _file_digests([cell for cell in cells if isinstance(cell, MediaFile)])
    keys: list[bytes | Unreadable | None] = []
    for cell in cells:
        if isinstance(cell, np.ndarray):
            keys.append(_digest(f"{cell.dtype.str}{cell.shape}".encode() + cell.tobytes()))
        elif isinstance(cell, Waveform):
            keys.append(
                _digest(
                    f"{cell.rate} Hz {cell.samples.dtype.str}".encode() + cell.samples.tobytes()
                )
            )
        elif isinstance(cell, Clip):
            timing = f"{list(cell.times)} {cell.seconds}".encode()
            keys.append(_digest(timing + b"".join(frame.tobytes() for frame in cell.frames)))
        elif isinstance(cell, str):
            keys.append(_digest(b"text " + _encoded(cell)) if cell.strip() else None)
        elif isinstance(cell, MediaFile):
            key = next(files)
            if isinstance(key, bytes) and (cell.start, cell.end) != (None, None):
                key = _digest(key + f"{cell.start} {cell.end}".encode())
            if isinstance(key, bytes) and cell.gain != 1:
                key = _digest(key + f"gain {cell.gain}".encode())
            keys.append(key)
        else:
            keys.append(cell)
    return keys


def digests_of(keys: Sequence[bytes | Unreadable | None]) -> np.ndarray:
    """Each key in 64 bits, and 0 for none."""
    return np.array([int.from_bytes(k[:8]) if isinstance(k, bytes) else 0 for k in keys], np.uint64)


def trim_cache(needed: Mapping[str, np.ndarray]) -> None:
    """Bound the cache by the digests that each fingerprint is `needed` for."""
    for path in cache_dir().glob("features-v*/*.sqlite"):
        is_needed = path.parent.name == _FOLDER and path.stem in needed
        if not is_needed and time.time() - path.stat().st_mtime > UNUSED_SECONDS:
            remove_store(path)
    for fingerprint, digests in needed.items():
        with _open_store(fingerprint) as store:
            if len(keys := store.keys()) > 2 * len(digests) + SPARE_ENTRIES:
                store.delete(compress(keys, ~np.isin(digests_of(keys), digests)))
    with _open_store("files") as store:  # a file that grows leaves an entry for each size
        store.delete(store.keys()[: -2 * sum(map(len, needed.values())) - SPARE_ENTRIES])


def _file_digests(files: Sequence[MediaFile]) -> Iterator[bytes | Unreadable]:
    if not files:
        return iter(())
    places = [(str(media.path), media.member) for media in files]  # windows share their file
    distinct = dict(zip(places, files, strict=True))
    stamps = {place: _stamp(media) for place, media in distinct.items()}
    with _open_store("files") as store:
        known = dict(store.read([stamp for stamp in stamps.values() if stamp]))
        digests: dict[_Place, bytes | Unreadable] = {
            place: known[stamp] for place, stamp in stamps.items() if stamp in known
        }
        new = [place for place in distinct if place not in digests]
        for batch in _in_steps("Reading files", new):
            digests |= {place: _read_digest(distinct[place]) for place in batch}
            found = {stamps[place]: digests[place] for place in batch if stamps[place]}
            store.write({stamp: d for stamp, d in found.items() if isinstance(d, bytes)})
    return (digests[place] for place in places)


def _in_steps(title: str, places: list[_Place]) -> Iterator[list[_Place]]:
    if len(places) <= _FILES_PER_WRITE:  # too few for a progress bar
        yield places
        return
    with progress(title, len(places)) as advance:
        for first in range(0, len(places), _FILES_PER_WRITE):
            yield (batch := places[first : first + _FILES_PER_WRITE])
            advance(len(batch))


def _stamp(media: MediaFile) -> bytes:
    stamp = file_stamp(media.path)
    return _digest(_encoded(f"{stamp}|{media.member}")) if stamp else b""


def _read_digest(media: MediaFile) -> bytes | Unreadable:
    try:
        with open_media(media) as file:
            return hashlib.file_digest(file, "sha256").digest()[:20]  # type: ignore
    except DataError as error:
        return Unreadable(str(error))


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:20]


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _open_store(name: str) -> closing[Store]:
    return closing(Store(cache_dir() / _FOLDER / f"{name}.sqlite"))

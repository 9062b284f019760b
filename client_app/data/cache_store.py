"""Bytes by key in one SQLite file, which any number of processes may share.

A write is whole or absent, even after SIGKILL. Whatever is wrong with the file or the disk, the
worst that follows is that an entry is absent.
"""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from fedweave_core.cached_file import sealed, unsealed
from fedweave_core.progress import log, warn_once

_KEYS_PER_QUERY = 900
_BUSY_SECONDS = 120
_FAILURES = (sqlite3.DatabaseError, OSError, UnicodeDecodeError)
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)


class Store:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._connection: sqlite3.Connection | None = None
        self._writable = True
        self._renewed = False
        self._damaged: set[bytes] = set()
        self._connect()

    def read(self, keys: Sequence[bytes]) -> Iterator[tuple[bytes, bytes]]:
        """The whole entries among `keys`, in no particular order."""
        for first in range(0, len(keys), _KEYS_PER_QUERY):
            some = keys[first : first + _KEYS_PER_QUERY]
            marks = ",".join("?" * len(some))
            query = f"SELECT key, CAST(value AS BLOB) FROM entries WHERE key IN ({marks})"
            found = dict(self._select(query, some))
            for key in found.keys() & some:
                if (content := unsealed(key, found[key] or b"")) is None:
                    self._damaged.add(key)
                else:
                    yield key, content

    def write(self, entries: Mapping[bytes, bytes]) -> None:
        rows = [(key, sealed(key, content)) for key, content in entries.items()]
        self._change("INSERT OR REPLACE INTO entries VALUES (?, ?)", rows)

    def keys(self) -> list[bytes]:
        """Oldest first."""
        rows = self._select("SELECT CAST(key AS BLOB) FROM entries ORDER BY rowid", ())
        return [key for (key,) in rows if key]

    def delete(self, keys: Iterable[bytes]) -> None:
        self._change("DELETE FROM entries WHERE key = ?", zip(keys))

    def close(self) -> None:
        if self._damaged:
            log.warning(
                "%d entries of the cache %s were damaged, and were made again.",
                len(self._damaged),
                self._path,
            )
        self._disconnect()

    def _select(self, query: str, values: Sequence[bytes]) -> list[Any]:
        while self._connection:
            try:
                return self._connection.execute(query, values).fetchall()
            except _FAILURES as error:
                self._recover(error)
        return []

    def _change(self, statement: str, rows: Iterable[tuple[bytes, ...]]) -> None:
        if self._connection and self._writable:
            try:
                with self._connection:
                    self._connection.executemany(statement, rows)
            except _FAILURES as error:
                self._recover(error)

    def _connect(self) -> None:
        try:
            if not self._writable:  # any other way of reading makes files beside it
                address = f"{self._path.absolute().as_uri()}?immutable=1"
                self._connection = sqlite3.connect(address, uri=True)
                return
            self._path.parent.mkdir(mode=0o700, exist_ok=True)
            # SQLite does not wait for another process while it turns WAL on.
            with FileLock(self._path.with_suffix(".lock"), mode=0o600):
                # This opens only a new file. Closing a descriptor would drop our SQLite locks.
                self._path.touch(mode=0o600)
                self._connection = sqlite3.connect(
                    self._path, _BUSY_SECONDS, isolation_level="IMMEDIATE"
                )
                self._connection.executescript(
                    "PRAGMA page_size=32768; PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL;"
                    "CREATE TABLE IF NOT EXISTS entries (key BLOB PRIMARY KEY, value BLOB NOT NULL)"
                )
        except _FAILURES as error:
            self._recover(error)

    def _recover(self, error: Exception) -> None:
        """Begin a damaged file anew, once. Failing that only read, and failing that do without."""
        self._disconnect()
        if not self._writable:
            return
        code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
        if code in _DAMAGE and not isinstance(error, OSError) and not self._renewed:
            log.warning("The cache %s is damaged (%s), and is made again.", self._path, error)
            self._renewed = True
            remove_store(self._path)
        else:
            reason = getattr(error, "strerror", None) or error
            warn_once(
                f"Cannot write to the cache in {self._path.parent} ({reason}), so new features "
                "are not kept. FEDWEAVE_CACHE can name another folder."
            )
            self._writable = False
        self._connect()

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None


def remove_store(path: Path) -> None:
    """With its journal, if the disk allows."""
    for part in path.parent.glob(f"{path.name}*"):
        with suppress(OSError):
            part.unlink()

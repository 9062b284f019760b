"""From a sample table to features: read what is cached, extract and store the rest."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from client_app.data.feature_cache import FeatureCache, content_keys, digests_of, open_cache
from fedweave_core.errors import DataError
from fedweave_core.features import Features
from fedweave_core.progress import log, progress
from fedweave_core.samples import Cell, MediaFile, SampleTable, Unreadable
from fedweave_core.unreadable import describe_unreadable, require_mostly_readable
from models.extractors import Extractor, make_extractor
from models.extractors.vector import ReadyMade

_SMALL_JOB = 64  # cells
_MOST_KEPT = 8

_kept: dict[str, Extractor] = {}


def extract_features(
    table: SampleTable,
    rows: Sequence[int] | None = None,
    *,
    models_dir: Path | None = None,
    strict: bool = True,
) -> Features:
    """The features of `rows`, in that order. An unreadable cell is logged and counts as missing.

    Raises DataError if most of a column is unreadable, unless `strict` is off.
    """
    rows = range(len(table)) if rows is None else rows
    columns = {}
    for name, modality in table.modalities.items():
        column = columns[name] = _Column(name, table, rows)
        column.fill(make_extractor(modality, models_dir=models_dir))
        column.report(strict)
    return Features(
        values={name: column.values for name, column in columns.items()},
        present={name: column.present for name, column in columns.items()},
        fingerprints={name: column.fingerprint for name, column in columns.items()},
        digests={name: column.digests for name, column in columns.items()},
        unreadable={name: column.reasons() for name, column in columns.items() if column.failures},
        extracted=sum(column.extracted for column in columns.values()),
    )


def _warm(extractor: Extractor, *, keep: bool) -> Extractor:
    """Small jobs, such as predictions, keep their model loaded. Large ones free it for training."""
    extractor = _kept.pop(extractor.fingerprint, extractor)
    if keep:
        _kept[extractor.fingerprint] = extractor
        for oldest in list(_kept)[:-_MOST_KEPT]:
            _kept.pop(oldest, None)
    return extractor


class _Column:
    """The features of one modality, as they arrive."""

    def __init__(self, name: str, table: SampleTable, rows: Sequence[int]) -> None:
        self.name = name
        self.rows = rows
        self.source_rows = table.source_rows
        self.cells: list[Cell] = [table.cells[name][row] for row in rows]
        self.values = np.zeros((len(rows), 0), np.float32)
        self.present = np.zeros(len(rows), bool)
        self._keys = content_keys(self.cells)
        self.digests = digests_of(self._keys)
        self.fingerprint = ""
        self.failures: dict[int, str] = {}
        self.extracted = 0
        self._waiting: dict[bytes, list[int]] = defaultdict(list)  # equal cells share a key

    def fill(self, extractor: Extractor) -> None:
        for position, key in enumerate(self._keys):
            if isinstance(key, Unreadable):
                self.failures[position] = key.reason
            elif key:
                self._waiting[key].append(position)
        if not self._waiting:
            return
        if extractor.modality.columns and type(extractor) is ReadyMade:
            self._take_as_given(extractor)
            return
        with open_cache(extractor.fingerprint) as cache:
            total = len(self._waiting)
            self._take_cached(list(self._waiting), cache)
            if keys := list(self._waiting):
                extractor = _warm(extractor, keep=len(keys) <= _SMALL_JOB)
                with progress(f"Extracting {self.name}", total, total - len(keys)) as advance:
                    for first in range(0, len(keys), extractor.batch_size):
                        batch = keys[first : first + extractor.batch_size]
                        self._take_cached(batch, cache)  # another process may have got there
                        self._extract([k for k in batch if k in self._waiting], extractor, cache)
                        advance(len(batch))
        if self.present.any():
            self.fingerprint = extractor.fingerprint

    def reasons(self) -> list[str]:
        return [reason for _, reason in sorted(self.failures.items())]

    def report(self, strict: bool) -> None:
        if reasons := self.reasons():
            if strict:
                require_mostly_readable(self.name, self.cells, reasons)
            log.warning("%s", describe_unreadable(self.name, self.cells, reasons))

    def _take_as_given(self, extractor: Extractor) -> None:
        """A wide table's rows are their own features, gaps and all. A cache would be slower."""
        self.present[:] = [isinstance(cell, np.ndarray) for cell in self.cells]
        given = np.array([cell for cell in self.cells if isinstance(cell, np.ndarray)])
        self.values = np.zeros((len(self.cells), given.shape[1]), np.float32)
        self.values[self.present], self.fingerprint = given, extractor.fingerprint

    def _take_cached(self, keys: list[bytes], cache: FeatureCache) -> None:
        for key, vector in cache.read(keys):
            self._place(key, vector)

    def _extract(self, keys: list[bytes], extractor: Extractor, cache: FeatureCache) -> None:
        if not keys:
            return
        results = extractor.extract([self.cells[self._waiting[key][0]] for key in keys])
        vectors = {}
        for key, result in zip(keys, results, strict=True):
            if isinstance(result, Unreadable):
                self._fail(key, result.reason)
                continue
            with np.errstate(over="ignore"):
                vector = np.asarray(result, np.float32).ravel()
            if np.isfinite(vector).all():
                vectors[key] = vector
            else:
                self._fail(key, "its features are not finite numbers")
        cache.write(vectors)
        self.extracted += len(vectors)
        for key, vector in vectors.items():
            self._place(key, vector)

    def _fail(self, key: bytes, reason: str) -> None:
        positions = self._waiting.pop(key)
        cause = reason.removeprefix(f"{self._where(positions[0])}: ")
        self.failures |= {position: f"{self._where(position)}: {cause}" for position in positions}

    def _place(self, key: bytes, vector: np.ndarray) -> None:
        positions = self._waiting.pop(key)
        if not vector.size:
            return
        if not self.values.shape[1]:
            self.values = np.zeros((len(self.cells), vector.size), np.float32)
        elif vector.size != self.values.shape[1]:
            raise DataError(
                f"In '{self.name}', {self._where(positions[0])} gives {vector.size} features but "
                f"{self._where(int(self.present.argmax()))} gives {self.values.shape[1]}. "
                "Every cell of a modality needs the same channels, or the same vector length."
            )
        for position in positions:
            self.values[position] = vector
            self.present[position] = True

    def _where(self, position: int) -> str:
        cell, row = self.cells[position], self.rows[position]
        if isinstance(cell, MediaFile):
            return str(cell)
        return f"sample {(self.source_rows[row] if self.source_rows else row) + 1}"

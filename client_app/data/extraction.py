"""From a sample table to features: read what is cached, extract and store the rest."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import numpy as np

from client_app.data.feature_cache import FeatureCache, content_keys, digests_of, open_cache
from fedweave_core.errors import DataError
from fedweave_core.features import Features
from fedweave_core.modality import Modality
from fedweave_core.progress import log, progress
from fedweave_core.samples import Cell, MediaFile, SampleTable, Unreadable
from fedweave_core.unreadable import describe_unreadable, require_mostly_readable
from models.compute import needs_torch
from models.extractors import Extractor, make_extractor
from models.extractors.vector import ReadyMade

_WORTH_A_BAR = 64  # cells


def extract_features(
    table: SampleTable,
    rows: Sequence[int] | None = None,
    *,
    models_dir: Path | None = None,
    extractors: Mapping[str, Extractor] | None = None,
    cached: bool = True,
    strict: bool = True,
) -> Features:
    """The features of `rows`, in that order. An unreadable cell is logged and counts as missing.

    Raises DataError if most of a column is unreadable, unless `strict` is off. `extractors` keep
    their weights loaded between calls. Unless `cached`, nothing is written, and digests are 0.
    """
    rows = range(len(table)) if rows is None else rows
    columns = {
        name: _Column(name, table, rows, extractor, cached)
        for name, extractor in (extractors or make_extractors(table.modalities, models_dir)).items()
    }
    if len(rows) == 1 and not cached:
        _extract_together(columns.values())
    for name, column in columns.items():
        with _may_need_torch(name):
            column.fill()
        column.report(strict)
    return Features(
        values={name: column.values for name, column in columns.items()},
        present={name: column.present for name, column in columns.items()},
        fingerprints={name: column.fingerprint for name, column in columns.items()},
        digests={name: column.digests for name, column in columns.items()},
        unreadable={name: column.reasons() for name, column in columns.items() if column.failures},
        extracted=sum(column.extracted for column in columns.values()),
    )


def make_extractors(
    modalities: Mapping[str, Modality], models_dir: Path | None
) -> dict[str, Extractor]:
    """Each loads its weights when a cell first needs them."""
    extractors = {}
    for name, modality in modalities.items():
        with _may_need_torch(name):
            extractors[name] = make_extractor(modality, models_dir=models_dir)
    return extractors


def _may_need_torch(name: str) -> AbstractContextManager[None]:
    return needs_torch(
        f"The extractor of '{name}'",
        "A light device runs the default extractors and ONNX models.",
    )


def _extract_together(columns: Iterable["_Column"]) -> None:
    """For one sample, a call costs more than its arithmetic. So alike sensors share one."""
    alike: dict[str, list[_Column]] = defaultdict(list)
    for column in columns:
        if column.waiting and not column.is_given:
            alike[column.extractor.fingerprint].append(column)
    for group in alike.values():
        with _may_need_torch(group[0].name):
            results = group[0].extractor.extract([column.cells[0] for column in group])
        for column, result in zip(group, results, strict=True):
            column.accept(list(column.waiting), [result])


def _passing_key(cell: Cell) -> bytes | Unreadable | None:
    """Tells cells apart within one table, without reading them."""
    if cell is None or isinstance(cell, Unreadable):
        return cell
    return id(cell).to_bytes(8) if not isinstance(cell, str) or cell.strip() else None


class _Column:
    """The features of one modality, as they arrive."""

    def __init__(
        self, name: str, table: SampleTable, rows: Sequence[int], extractor: Extractor, cached: bool
    ) -> None:
        self.name, self.extractor, self._cached = name, extractor, cached
        self.rows = rows
        self.source_rows = table.source_rows
        self.cells: list[Cell] = [table.cells[name][row] for row in rows]
        self.values = np.zeros((len(rows), 0), np.float32)
        self.present = np.zeros(len(rows), bool)
        keys = content_keys(self.cells) if cached else list(map(_passing_key, self.cells))
        self.digests = digests_of(keys) if cached else np.zeros(len(rows), np.uint64)
        self.failures: dict[int, str] = {}
        self.extracted = 0
        self.waiting: dict[bytes, list[int]] = defaultdict(list)  # equal cells share a key
        for position, key in enumerate(keys):
            if isinstance(key, Unreadable):
                self.failures[position] = key.reason
            elif key:
                self.waiting[key].append(position)

    @property
    def is_given(self) -> bool:
        """A wide table's rows are their own features, gaps and all. A cache would be slower."""
        return bool(self.extractor.modality.columns) and type(self.extractor) is ReadyMade

    def fill(self) -> None:
        if self.waiting:
            (self._take_as_given if self.is_given else self._extract_waiting)()
        self.fingerprint = self.extractor.fingerprint if self.present.any() else ""
        del self.extractor  # frees its weights before the next one loads

    def _extract_waiting(self) -> None:
        total = len(self.waiting)
        with open_cache(self.extractor.fingerprint) if self._cached else nullcontext() as cache:
            self._take_cached(list(self.waiting), cache)
            keys, size = list(self.waiting), self.extractor.batch_size
            bar = progress(f"Extracting {self.name}", total, total - len(keys))
            with bar if len(keys) > _WORTH_A_BAR else nullcontext(lambda _: None) as advance:
                for first in range(0, len(keys), size):
                    batch = keys[first : first + size]
                    self._take_cached(batch, cache)  # another process may have got there
                    self._extract([key for key in batch if key in self.waiting], cache)
                    advance(len(batch))

    def accept(
        self, keys: list[bytes], results: Sequence[np.ndarray | Unreadable]
    ) -> dict[bytes, np.ndarray]:
        """Take what the extractor made of these waiting cells, and return the sound vectors."""
        vectors = {}
        for key, result in zip(keys, results, strict=True):
            if isinstance(result, Unreadable):
                self._fail(key, result.reason)
                continue
            with np.errstate(over="ignore"):
                vector = np.asarray(result, np.float32).ravel()
            if np.isfinite(vector).all():
                vectors[key] = vector
                self._place(key, vector)
            else:
                self._fail(key, "its features are not finite numbers")
        self.extracted += len(vectors)
        return vectors

    def reasons(self) -> list[str]:
        return [reason for _, reason in sorted(self.failures.items())]

    def report(self, strict: bool) -> None:
        if reasons := self.reasons():
            if strict:
                require_mostly_readable(self.name, self.cells, reasons)
            log.warning("%s", describe_unreadable(self.name, self.cells, reasons))

    def _take_as_given(self) -> None:
        self.present[:] = [isinstance(cell, np.ndarray) for cell in self.cells]
        given = np.array([cell for cell in self.cells if isinstance(cell, np.ndarray)])
        self.values = np.zeros((len(self.cells), given.shape[1]), np.float32)
        self.values[self.present] = given

    def _take_cached(self, keys: list[bytes], cache: FeatureCache | None) -> None:
        for key, vector in cache.read(keys) if cache else ():
            self._place(key, vector)

    def _extract(self, keys: list[bytes], cache: FeatureCache | None) -> None:
        if keys:
            cells = [self.cells[self.waiting[key][0]] for key in keys]
            vectors = self.accept(keys, self.extractor.extract(cells))
            if cache:
                cache.write(vectors)

    def _fail(self, key: bytes, reason: str) -> None:
        positions = self.waiting.pop(key)
        cause = reason.removeprefix(f"{self._where(positions[0])}: ")
        self.failures |= {position: f"{self._where(position)}: {cause}" for position in positions}

    def _place(self, key: bytes, vector: np.ndarray) -> None:
        positions = self.waiting.pop(key)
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

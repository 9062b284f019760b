"""From the text under a heading to the cells of a modality."""

import unicodedata
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path, PurePath
from typing import Any, TypeVar

import numpy as np

from fedweave_core.errors import DataError
from fedweave_core.modality import Modality
from fedweave_core.readers.manifest.inline_vectors import inline_reader, is_inline
from fedweave_core.readers.manifest.locate import Locator
from fedweave_core.readers.manifest.sheet import Sheet
from fedweave_core.readers.signals.layout import Dialect
from fedweave_core.readers.signals.numbers import LARGEST, as_numbers, read_numbers
from fedweave_core.readers.signals.reader import SignalReader
from fedweave_core.readers.signals.recording import Track
from fedweave_core.readers.spelling import BLANKS
from fedweave_core.samples import Cell, MediaFile, Unreadable
from fedweave_core.unreadable import attempt

# A cell before it is cut into windows.
Whole = Cell | Track
Parsed = TypeVar("Parsed")


class ColumnReader:
    """Reads the columns of one sheet. A file that several cells name is read once."""

    def __init__(self, sheet: Sheet, *, apart: bool = False) -> None:
        self._sheet = sheet
        self._find = Locator(sheet.folder).find
        self._signals = SignalReader(self._find, sheet.where, apart=apart)

    def read(
        self, modality: Modality, values: list[Any], *, learn: bool
    ) -> tuple[Modality, list[Whole]]:
        """The cells, and the modality with what `learn` lets them say about a signal."""
        if modality.kind == "text":
            return modality, [None if v is None else _text(v) for v in values]
        values = [None if isinstance(v, str) and v.lower() in BLANKS else v for v in values]
        if modality.kind == "signal":
            labels = self._sheet.text(self._sheet.label) if learn else None
            modality, tracks = self._signals.read(
                modality,
                values,
                learn=learn,
                labels=labels,
                label_column=self._sheet.label if self._sheet.of_logs else None,
            )
            return modality, list(tracks)
        if modality.kind == "vector":
            column = f"{self._sheet.name}: a column of vectors"
            inline = inline_reader(values, self._sheet.separator, modality.decimal, column)
            vector = partial(self._vector, inline, Dialect.of(modality))
            return modality, _of_usual_length(self._each(vector, values), self._sheet)
        return modality, self._each(self._media, values)

    def _each(self, parse: Callable[[int, Any], Parsed], values: list[Any]) -> list[Any]:
        return [
            None if value is None else attempt(parse, row, value)
            for row, value in enumerate(values)
        ]

    def _path(self, value: str | PurePath) -> Path:
        return self._find(str(value))

    def _media(self, row: int, value: Any) -> MediaFile:
        if isinstance(value, MediaFile):
            return value
        if not isinstance(value, str | PurePath):
            raise DataError(
                f"{self._sheet.where(row)}: expected a path, not {type(value).__name__}"
            )
        return MediaFile(self._path(value))

    def _vector(
        self, inline: Callable[[str, str], list[float]], dialect: Dialect, row: int, value: Any
    ) -> np.ndarray:
        source = self._sheet.where(row)
        if is_inline(value):
            vector = np.array(inline(value, source))
        elif isinstance(value, str | PurePath):
            numbers = read_numbers(self._path(value), dialect)
            source, vector = numbers.source, numbers.flat()
        else:
            vector = as_numbers(source, value).values.ravel()
        if not (vector.size and np.abs(vector).max() <= LARGEST):
            raise DataError(f"{source}: the vector has blank or infinite values")
        return vector.astype(np.float32)


def _text(value: Any) -> str | None:
    return unicodedata.normalize("NFC", str(value)).strip() or None


def _of_usual_length(cells: list[Whole], sheet: Sheet) -> list[Whole]:
    lengths = Counter(len(cell) for cell in cells if isinstance(cell, np.ndarray))
    usual = max(lengths, key=lengths.__getitem__, default=0)
    if lengths.total() - lengths[usual] > max(1, lengths.total() // 10):
        row, other = next(
            (row, len(c))
            for row, c in enumerate(cells)
            if isinstance(c, np.ndarray) and len(c) != usual
        )
        raise DataError(
            f"{sheet.where(row)} has a vector of {other} numbers, and others have {usual}. "
            "Give all the same length, and write numbers without thousands separators."
        )
    return [
        Unreadable(f"{sheet.where(row)}: {len(cell)} numbers, where most vectors have {usual}")
        if isinstance(cell, np.ndarray) and len(cell) != usual
        else cell
        for row, cell in enumerate(cells)
    ]

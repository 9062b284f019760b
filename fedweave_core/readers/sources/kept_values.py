"""Data from Python, kept as a file, so that other processes and a resumed run can read it."""

import csv
import hashlib
import io
import json
import os
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from fedweave_core.errors import DataError
from fedweave_core.paths import cache_dir, write_atomically
from fedweave_core.protocol.packet import Packet
from fedweave_core.readers.manifest.sheet import Sheet, as_text, is_array
from fedweave_core.readers.sources.python_values import NAME, is_a_log
from fedweave_core.readers.sources.wanted import Wanted

KEPT_SUFFIX = ".fedweave-data"
UNUSED_SECONDS = 30 * 86400
_SAMPLED_CELLS = 100
_KEPT_TYPES = {"b": "bool", "i": "int64", "u": "uint64", "f": "float64"}


def keep(sheet: Sheet, wanted: Wanted) -> Path:
    """The same data always gets the same file. Those that have long gone unused are deleted."""
    name, content = _file_for(sheet, wanted)
    _write(path := cache_dir().resolve() / "data" / name, content)
    for other in path.parent.glob("[!.]*"):
        if time.time() - max((stat := other.stat()).st_atime, stat.st_mtime) > UNUSED_SECONDS:
            other.unlink(missing_ok=True)
    return path


@contextmanager
def kept_briefly(sheet: Sheet, wanted: Wanted) -> Iterator[Path]:
    """For a job that is never resumed."""
    name, content = _file_for(sheet, wanted)
    with TemporaryDirectory() as folder:
        _write(path := Path(folder) / name, content)
        yield path


def is_kept(path: Path | None) -> bool:
    return bool(path and KEPT_SUFFIX in path.suffixes)


def is_kept_as(sheet: Sheet, wanted: Wanted, path: Path) -> bool:
    """Whether `keep` once gave this `path` for the sheet. If so, the file is there again."""
    name, content = _file_for(sheet, wanted)
    if name == path.name and not path.exists():
        _write(path, content)
    return name == path.name


def kept_content(path: Path) -> bytes:
    if not path.is_file() or not path.name.startswith(_digest(content := path.read_bytes())):
        raise DataError(
            f"This run's data came from Python, and its copy {path} is gone or damaged. "
            "Pass the same `data` again."
        )
    return content


def read_kept(path: Path) -> Sheet:
    content = kept_content(path)
    packet, columns = Packet.from_bytes(content), []
    for number in range(len(packet.header["headings"])):
        column: Any = packet.arrays.get(f"{number}/numbers")
        if column is None:
            column = json.loads(packet.arrays[f"{number}/cells"].tobytes())
            values, offset = packet.arrays[f"{number}/arrays"], 0
            for row, cell in enumerate(column):
                if isinstance(cell, dict):
                    column[row] = _frame(cell["csv"])
                elif isinstance(cell, list):
                    end = offset + int(np.prod(cell))
                    column[row], offset = values[offset:end].reshape(cell), end
        columns.append(column)
    return Sheet(NAME, Path(packet.header["folder"]), packet.header["headings"], columns)


def _frame(text: str) -> Any:
    import pandas as pd

    return pd.read_csv(io.StringIO(text), float_precision="round_trip")


def _write(path: Path, content: bytes) -> None:
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(path, content, mode=0o600)
    except OSError as error:
        raise DataError(
            f"Data from Python needs a copy in {path.parent}, which cannot be written "
            f"({error.strerror}). Name another folder in FEDWEAVE_CACHE, or pass a file."
        ) from None


def _file_for(sheet: Sheet, wanted: Wanted) -> tuple[str, bytes]:
    """A log becomes a CSV file, which is then read as any logger's is."""
    if not is_a_log(sheet, wanted):
        return _digest(content := _encode(sheet)) + KEPT_SUFFIX, content
    rows = zip(*map(as_text, sheet.columns), strict=True)
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows([sheet.headings, *rows])
    return f"{_digest(content := text.getvalue().encode())}{KEPT_SUFFIX}.csv", content


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _encode(sheet: Sheet) -> bytes:
    arrays, has_paths = {}, False
    for number, column in enumerate(sheet.columns):
        if isinstance(column, np.ndarray):
            arrays[f"{number}/numbers"] = column.astype(_KEPT_TYPES[column.dtype.kind], copy=False)
            continue
        cells, parts = _cells_and_arrays(sheet, number, column)
        arrays[f"{number}/cells"] = np.frombuffer(json.dumps(cells).encode(), np.uint8)
        arrays[f"{number}/arrays"] = np.concatenate([np.zeros(0), *parts])
        texts = [cell for cell in cells if isinstance(cell, str)][:_SAMPLED_CELLS]
        has_paths |= any(not os.path.isabs(t) and os.path.isfile(t) for t in texts)  # noqa: PTH113, PTH117
    # Without paths, the data is the same wherever the program is started.
    folder = str(sheet.folder) if has_paths else "."
    return Packet({"headings": sheet.headings, "folder": folder}, arrays).to_bytes()


def _cells_and_arrays(
    sheet: Sheet, number: int, column: Collection[Any]
) -> tuple[list[Any], list[np.ndarray]]:
    """In place of an array, the cells have its shape."""
    cells: list[Any] = []
    arrays = []
    for row, cell in enumerate(column):
        if not is_array(cell):
            cells.append(None if cell is None else str(cell))
            continue
        if hasattr(cell, "columns") and any(isinstance(name, str) for name in cell.columns):
            cells.append({"csv": cell.to_csv(index=cell.index.dtype.kind == "M")})
            continue
        try:
            array = np.asarray(cell, np.float64)
        except (TypeError, ValueError):
            raise DataError(
                f"{sheet.where(row)}: the array under '{sheet.headings[number]}' holds more than "
                "numbers. Convert it, or drop that column."
            ) from None
        cells.append(array.shape)
        arrays.append(array.ravel())
    return cells, arrays

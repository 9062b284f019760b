"""Data from Python, kept as a file, so that other processes and a resumed run can read it."""

import hashlib
import json
import os
import time
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from fedweave_core.errors import DataError
from fedweave_core.paths import cache_dir, write_atomically
from fedweave_core.protocol.packet import Packet
from fedweave_core.readers.manifest.sheet import Sheet, is_array
from fedweave_core.readers.sources.python_values import NAME

KEPT_SUFFIX = ".fedweave-data"
UNUSED_SECONDS = 30 * 86400
_SAMPLED_CELLS = 100
_KEPT_TYPES = {"b": "bool", "i": "int64", "u": "uint64", "f": "float64"}


def keep(sheet: Sheet) -> Path:
    """The same data always gets the same file. Those that have long gone unused are deleted."""
    content = _encode(sheet)
    path = cache_dir().resolve() / "data" / _name(content)
    _write(path, content)
    for other in path.parent.glob(f"*{KEPT_SUFFIX}"):
        if time.time() - max((stat := other.stat()).st_atime, stat.st_mtime) > UNUSED_SECONDS:
            other.unlink(missing_ok=True)
    return path


def is_kept_as(sheet: Sheet, path: Path) -> bool:
    """Whether `keep` once gave this `path` for the sheet. If so, the file is there again."""
    if path.name != _name(content := _encode(sheet)):
        return False
    if not path.exists():
        _write(path, content)
    return True


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_atomically(path, content, mode=0o600)


def read_kept(path: Path) -> Sheet:
    if not path.is_file() or _name(content := path.read_bytes()) != path.name:
        raise DataError(
            f"This run's data came from Python, and its copy {path} is gone or damaged. "
            "Pass the same `data` again."
        )
    packet, columns = Packet.from_bytes(content), []
    for number in range(len(packet.header["headings"])):
        column: Any = packet.arrays.get(f"{number}/numbers")
        if column is None:
            column = json.loads(packet.arrays[f"{number}/cells"].tobytes())
            values, offset = packet.arrays[f"{number}/arrays"], 0
            for row, cell in enumerate(column):
                if isinstance(cell, dict):
                    size = int(np.prod(cell["shape"]))
                    column[row] = _rebuilt(values[offset : offset + size], cell)
                    offset += size
        columns.append(column)
    return Sheet(NAME, Path(packet.header["folder"]), packet.header["headings"], columns)


def _rebuilt(values: np.ndarray, cell: dict[str, Any]) -> Any:
    if not cell["headings"]:
        return values.reshape(cell["shape"])
    import pandas as pd

    return pd.DataFrame(values.reshape(cell["shape"]), columns=cell["headings"])


def _name(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32] + KEPT_SUFFIX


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
    cells: list[Any] = []
    arrays = []
    for row, cell in enumerate(column):
        if not is_array(cell):
            cells.append(None if cell is None else str(cell))
            continue
        try:
            array = np.asarray(cell, np.float64)
        except (TypeError, ValueError):
            raise DataError(
                f"{sheet.where(row)}: the array under '{sheet.headings[number]}' holds more than "
                "numbers. Convert it, or drop that column."
            ) from None
        headings = [h for h in getattr(cell, "columns", ()) if isinstance(h, str)]
        is_named = array.ndim == 2 and len(headings) == array.shape[1]
        cells.append({"shape": array.shape, "headings": headings if is_named else None})
        arrays.append(array.ravel())
    return cells, arrays

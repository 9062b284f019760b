"""A worksheet of an Excel or OpenDocument workbook."""

import datetime
import re
import zipfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from fedweave_core.errors import DataError, suggest
from fedweave_core.readers.manifest.sheet import Sheet
from fedweave_core.readers.names import heading_key, name_key
from fedweave_core.readers.sources.records import TITLE_LINES, header_fit, sheet_of_records

MAX_UNPACKED_BYTES = 2**30
MAX_WORKSHEET_CELLS = 25_000_000
_ADDRESS = re.compile(rb'<(?:\w+:)?c r="([A-Z]{1,3})(\d{1,9})"[^>/]*>')


def read_workbook(path: Path, expected: Collection[str], name: str | None) -> Sheet:
    """The worksheet called `name`, or else the one that has most of the `expected` headings."""
    keys = {heading_key(heading) for heading in expected}
    with open_worksheets(path, name) as worksheets:
        headers = {n: _header(own, keys) for n, own in worksheets.items() if own.height}
        if not headers:
            raise DataError(f"{path} is empty. It needs headings, then a row per sample.")
        best = max(fit for fit, _ in headers.values())
        chosen, *others = (own for own, (fit, _) in headers.items() if fit == best)
        if others and best:
            raise DataError(
                f"In {path}, the sheets {', '.join([chosen, *others]):.200} fit equally well. "
                "Name one in the setting `sheet`, or save it as a workbook of its own."
            )
        records = _records(worksheets[chosen], headers[chosen][1])
        title = f"{path}, sheet '{chosen}'" if name or len(worksheets) > 1 else str(path)
        return sheet_of_records(title, path.parent, records, None)


@contextmanager
def open_worksheets(path: Path, name: str | None) -> Iterator[dict[str, Any]]:
    """By their names: the one called `name`, or else all that are visible."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        _refuse_too_large(path)
        with CalamineWorkbook.from_path(path) as book:
            names = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
            if name and not (
                names := [n for n in book.sheet_names if name_key(n) == name_key(name)]
            ):
                raise DataError(f"{path} has no sheet '{name}'. {suggest(name, book.sheet_names)}")
            yield {
                own: book.get_sheet_by_name(own, load_merged_cells=path.suffix.lower() != ".ods")
                for own in names
            }
    except (CalamineError, OSError, zipfile.BadZipFile) as error:
        raise DataError(
            f"{path} cannot be read as a workbook ({error}). Save it again, without a password."
        ) from None


def _refuse_too_large(path: Path) -> None:
    """A worksheet is loaded as one rectangle, which a single far cell can make enormous."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise DataError(f"{path} unpacks to over 1 GiB, the limit. Save it as 'CSV UTF-8'.")
        for member in archive.namelist():
            if not re.fullmatch(r"xl/worksheets/[^/]+\.xml", member):
                continue
            height = width = 0
            with archive.open(member) as file:
                for block in iter(partial(file.read, 2**22), b""):
                    if addresses := _ADDRESS.findall(block):
                        height = max(height, int(addresses[-1][1]))
                        width = max(width, *map(_column_number, {a[0] for a in addresses}))
                    if height * width > MAX_WORKSHEET_CELLS:
                        raise DataError(
                            f"{path} has a sheet that spans over {MAX_WORKSHEET_CELLS:,} cells, "
                            "the limit. Delete any stray far cell, or save it as 'CSV UTF-8'."
                        )


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters)))


def _header(worksheet: Any, keys: Collection[str]) -> tuple[int, int]:
    """How many of the `keys` the best row has, and its number from 0."""
    head = worksheet.to_python(skip_empty_area=False, nrows=TITLE_LINES)
    fits = [header_fit(map(cell_text, row), keys) for row in head] or [(0, 0)]
    if best := max(found for found, _ in fits):
        return best, [found for found, _ in fits].index(best)
    return 0, max(range(len(fits)), key=lambda row: fits[row][1] > 1)


def _records(worksheet: Any, header: int) -> Iterator[tuple[int, list[str]]]:
    rows = worksheet.to_python(skip_empty_area=False)
    # A cell that is merged down several rows shows its value in all of them.
    for (top, left), (bottom, _) in worksheet.merged_cell_ranges or ():
        if header < top < len(rows) and left < len(rows[top]):
            for row in rows[top + 1 : bottom + 1]:
                row[left] = rows[top][left]
    for number in range(header, len(rows)):
        if any(cells := list(map(cell_text, rows[number][worksheet.start[1] :]))):
            yield number + 1, cells


def cell_text(cell: Any) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    if isinstance(cell, datetime.timedelta):
        return str(cell.total_seconds())
    return str(cell).replace("\0", "").strip()

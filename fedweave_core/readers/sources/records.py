"""From the rows of a CSV file or a worksheet to a Sheet."""

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from fedweave_core.errors import DataError
from fedweave_core.readers.manifest.sheet import PackedColumn, Sheet, check_size
from fedweave_core.readers.names import heading_key

TITLE_LINES = 50
_CELLS_AT_ONCE = 50_000


def header_fit(cells: Iterable[str], expected: Collection[str]) -> tuple[int, int]:
    """How many of a row's cells are among the `expected` keys, and how many are filled."""
    keys = [heading_key(cell) for cell in cells]
    return len({key for key in keys if key in expected}), sum(map(bool, keys))


def sheet_of_records(
    name: str, folder: Path, records: Iterator[tuple[int, list[str]]], separator: str | None
) -> Sheet:
    """`records` are the header and the rows that are not empty, each with its line. No NULs."""
    _, headings = next(records, (0, []))
    width = max((i + 1 for i, heading in enumerate(headings) if heading), default=0)
    headings = headings[:width]
    check_size(name, 0, width)
    columns = [PackedColumn() for _ in headings]
    block: list[list[str]] = []
    lines: list[int] = []
    short = []

    def pack() -> None:
        check_size(name, len(lines), width)
        for column, cells in zip(columns, zip(*block, strict=True), strict=False):
            column.extend(cells)
        block.clear()

    for line, cells in records:
        if len(cells) != width:
            if any(cells[width:]):
                quote = f"Put double quotes around a cell that holds {separator!r}."
                raise DataError(
                    f"{name}, line {line} has more cells than the {width} headings. "
                    f"{quote if separator else 'Give each column a heading.'}"
                )
            short += [line] * (len(cells) < width)
            cells = cells[:width] + [""] * (width - len(cells))
        if cells != headings:  # joined files repeat their header
            block.append(cells)
            lines.append(line)
        if len(block) * width >= _CELLS_AT_ONCE:
            pack()
    pack()
    if not lines:
        raise DataError(f"{name} has no rows. It needs a line of headings, then a row per sample.")
    lacks = len(lines) > 1 and short == lines[-1:]
    return Sheet(name, folder, headings, columns, lines, separator or ",", lacks_last_cells=lacks)

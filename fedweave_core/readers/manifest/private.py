"""A manifest's recordings and sides under differential privacy, where no row may move another."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise

from fedweave_core.errors import SettingsError
from fedweave_core.modality import TIMED_KINDS
from fedweave_core.progress import log
from fedweave_core.readers.manifest.cells import Cut
from fedweave_core.readers.manifest.columns import Whole
from fedweave_core.readers.manifest.contents import Contents
from fedweave_core.readers.manifest.sheet import Sheet
from fedweave_core.readers.manifest.windows import Span
from fedweave_core.readers.names import name_key
from fedweave_core.readers.signals.recording import Track
from fedweave_core.readers.splits.facts import connect
from fedweave_core.readers.splits.outcome import Outcome
from fedweave_core.readers.splits.private import private_sides
from fedweave_core.samples import MediaFile, Split, Unreadable
from fedweave_core.settings import Settings

_TOUCHING = 1e-6  # rows that only meet do not overlap


def recordings_of(cut: Cut, rows: int) -> list[str]:
    """For each row. Rows that share a file are one recording."""
    files = [list(map(_file, cells)) for cells in cut.wholes.values()]
    return connect([[f"row {row}" for row in range(rows)], *files])


def split_rows(
    sheet: Sheet,
    cut: Cut,
    given: list[Split] | None,
    groups: list[str] | None,
    devices: Sequence[str],
    settings: Settings,
) -> Outcome:
    """A row's group decides its side, or else its device and its own cells do."""
    if settings.privacy_unit == "sample":
        _check_rows_apart(sheet, cut)
    sides = private_sides(given, [] if given else _names(sheet, cut, groups, devices))
    return Outcome([sides[row] for row in cut.rows], frozenset(() if given else ["test"]))


def _names(
    sheet: Sheet, cut: Cut, groups: Sequence[str] | None, devices: Sequence[str]
) -> list[str]:
    """A file counts by its name, since a log that grows must not move its earlier rows.

    Without the device's name, every device's `walk.csv` would be on the same side.
    """
    # Why a cell is unreadable names its line, which the rows above it decide.
    readable: dict[str, list[Whole]] = {
        name: [None if isinstance(cell, Unreadable) else cell for cell in cells]
        for name, cells in cut.wholes.items()
    }
    blanks, columns = [""] * len(sheet), Contents(readable).digests
    for name, modality in cut.modalities.items():
        if modality.kind in TIMED_KINDS:
            cells = zip(sheet.column(modality.column or name) or blanks, columns[name], strict=True)
            columns[name] = [cell if isinstance(cell, str) else digest for cell, digest in cells]
    starts = sheet.text("start") or blanks
    rows = zip(groups or blanks, devices, starts, *columns.values(), strict=True)
    return [name_key(group) or "".join(cells) for group, *cells in rows]


def _check_rows_apart(sheet: Sheet, cut: Cut) -> None:
    """Rows that overlap hold the same moment, and only the data says how many of them do."""
    covered: dict[int, Span] = {}
    for row, (start, end) in zip(cut.rows, cut.spans, strict=True):
        covered[row] = covered.get(row, (start, end))[0], end
    by_file: Mapping[str, set[int]] = defaultdict(set)
    for name, cells in cut.wholes.items():
        for row in covered if cut.modalities[name].kind in TIMED_KINDS else ():
            if file := _file(cells[row]):
                by_file[file].add(row)
    for rows in by_file.values():
        for first, second in pairwise(sorted(rows, key=covered.__getitem__)):
            if covered[second][0] + _TOUCHING < covered[first][1]:
                # The server reads the error, so the rows are named in the log only.
                log.warning("%s overlaps %s.", sheet.where(second), sheet.place(first))
                raise SettingsError(
                    "Rows overlap within a recording, so `privacy-unit: sample` would not protect "
                    "what they share. Cut with `window` and `stride`, or set "
                    "`privacy-unit: recording`."
                )


def _file(cell: Whole) -> str:
    return (
        cell.source if isinstance(cell, Track) else str(cell) if isinstance(cell, MediaFile) else ""
    )

"""From a sheet's columns to the cells of its samples."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import cast

from fedweave_core.errors import DataError
from fedweave_core.modality import TIMED_KINDS, Modality
from fedweave_core.readers.manifest.bookkeeping import spans_of
from fedweave_core.readers.manifest.columns import ColumnReader, Whole
from fedweave_core.readers.manifest.number_columns import Numbers
from fedweave_core.readers.manifest.sheet import Sheet
from fedweave_core.readers.manifest.wide import is_offered, wide_vectors
from fedweave_core.readers.manifest.windows import Cutter, Span
from fedweave_core.readers.sources.wanted import headings_of
from fedweave_core.samples import Cell


@dataclass(frozen=True)
class Cut:
    """A sheet's modality columns, whole by row and cut by sample."""

    modalities: dict[str, Modality]
    wholes: dict[str, list[Whole]]
    cells: dict[str, list[Cell]]
    rows: list[int]
    spans: list[Span]

    def recorded_rates(self, rows: Sequence[int]) -> dict[str, list[float | None]]:
        return {
            name: [getattr(self.wholes[name][row], "recorded_rate", None) for row in rows]
            for name, modality in self.modalities.items()
            if modality.kind == "signal"
        }


def read_and_cut(
    sheet: Sheet,
    modalities: Mapping[str, Modality],
    numbers: Numbers,
    *,
    learn: bool,
    apart: bool = False,
) -> Cut:
    """With `learn`, the data decides what the modalities leave open, such as a signal's rate.

    With `apart`, no signal's file has a say in how another is read.
    """
    if not any(is_offered(sheet, name, modality) for name, modality in modalities.items()):
        raise DataError(
            f"{sheet.name} has none of the columns {', '.join(headings_of(modalities)):.300}. "
            f"Its headings are: {', '.join(sheet.headings):.300}"
        )
    reader, resolved, wholes = ColumnReader(sheet, apart=apart), dict(modalities), {}
    for name, modality in modalities.items():
        if modality.columns:
            wholes[name] = wide_vectors(sheet, name, modality.columns, numbers)
        else:
            values = sheet.column(modality.column or name) or [None] * len(sheet)
            resolved[name], wholes[name] = reader.read(modality, values, learn=learn)

    cutter, spans = Cutter(resolved), spans_of(sheet, resolved)
    cutter.require_few_enough(wholes, spans)
    if not any(modality.kind in TIMED_KINDS for modality in resolved.values()):
        cells = cast(dict[str, list[Cell]], wholes)  # only a signal has a Track
        return Cut(resolved, wholes, cells, list(range(len(sheet))), spans)
    cut = Cut(resolved, wholes, {name: [] for name in wholes}, [], [])
    for row, span in enumerate(spans):
        for covered, own in cutter.cut({n: column[row] for n, column in wholes.items()}, span):
            cut.rows.append(row)
            cut.spans.append(covered)
            for name, cell in own.items():
                cut.cells[name].append(cell)
    return cut

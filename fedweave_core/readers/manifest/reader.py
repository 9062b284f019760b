"""A user's own data: a CSV with `label` and a column per modality. See `docs/data.md`."""

import math
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedweave_core.errors import DataError, SettingsError, suggest
from fedweave_core.modality import TIMED_KINDS, Modality, with_sound
from fedweave_core.progress import log
from fedweave_core.protocol.model_spec import MAX_CLASSES
from fedweave_core.protocol.split_choice import Instruction
from fedweave_core.readers.manifest.columns import ColumnReader, Whole
from fedweave_core.readers.manifest.contents import Contents
from fedweave_core.readers.manifest.sheet import Sheet, read_sheet
from fedweave_core.readers.manifest.splitting import Splitter
from fedweave_core.readers.manifest.windows import UNCUT, Cutter, Span
from fedweave_core.readers.names import heading_key, unify
from fedweave_core.readers.spelling import epoch_unit, parse_number, parse_time
from fedweave_core.readers.splits.folds import with_owners
from fedweave_core.readers.splits.outcome import what_is_held_out
from fedweave_core.samples import Cell, SampleTable, Split
from fedweave_core.settings import Settings

if TYPE_CHECKING:
    import pandas as pd

_SPLIT_WORDS: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


@dataclass(frozen=True)
class _Cut:
    """A sheet's modality columns, whole by row and cut by sample."""

    modalities: dict[str, Modality]
    wholes: dict[str, list[Whole]]
    cells: dict[str, list[Cell]]
    rows: list[int]
    spans: list[Span]


def read_manifest(settings: Settings, instruction: Instruction | None) -> SampleTable:
    """The labelled samples at `settings.data`. With an `instruction`, they are one device's."""
    own_device = instruction is not None
    if settings.data is None:
        raise SettingsError("Name the manifest, as in `data: samples.csv`.")
    if not settings.modalities:
        raise SettingsError("A manifest needs `modalities`, as in `{photo: image, note: text}`.")
    if settings.dataset_options and not settings.dataset:
        raise SettingsError("`dataset-options` needs a `dataset`. A manifest has no options.")
    modalities = with_sound(settings.modalities)
    headings = _headings(modalities)
    if "label" in map(heading_key, headings):
        raise SettingsError("The `label` column is the answer, so it cannot be a modality too.")
    sheet = read_sheet(settings.data, ["label", *headings])
    labels = _labels(sheet, settings.classes or [])
    if not own_device:
        for heading in headings:
            sheet.require(heading)
    _require_any(sheet, headings)
    given = _given_splits(sheet)
    groups = _names(sheet, "group")
    devices = None if own_device else _devices(sheet, given)
    if settings.folds:
        devices = devices and with_owners(devices, groups)
    elif given and groups:
        _check_groups(sheet, groups, given)

    cut = _read_and_cut(sheet, modalities, learn=True)
    splitter = Splitter(
        sheet=sheet,
        contents=Contents(cut.wholes),
        timed=[name for name, modality in modalities.items() if modality.kind in TIMED_KINDS],
        labels=labels,
        given=given or ["train"] * len(labels),
        groups=groups,
        devices=devices,
        rows=cut.rows,
        spans=cut.spans,
        settings=settings,
    )
    outcome, dropped_copies = splitter.split(instruction)
    kept = _usable(sheet, cut, outcome.sides)
    rows = [cut.rows[i] for i in kept]

    def per_sample(per_row: list[str] | None) -> list[str] | None:
        return per_row and [per_row[row] for row in rows]

    table = SampleTable(
        modalities=cut.modalities,
        cells={name: [cells[i] for i in kept] for name, cells in cut.cells.items()},
        labels=[labels[row] for row in rows],
        splits=[outcome.sides[i] or "train" for i in kept],
        devices=per_sample(devices),
        groups=per_sample(splitter.table_groups),
        source_rows=rows,
        carved=outcome.carved,
        grouping="groups" if groups else "recordings" if splitter.is_cut else "rows",
        dropped_copies=dropped_copies,
        offer=outcome.offer,
    )
    if not own_device:  # a real device may hold very little, since the others make up for it
        tests = not settings.folds or settings.fold is not None
        _check_sides(sheet, table, has_groups=bool(groups), tests=tests)
    recordings = per_sample(splitter.recordings) if outcome.carved else None
    return replace(table, held_out=what_is_held_out(table, per_sample(groups), recordings))


def read_for_prediction(
    source: "Path | pd.DataFrame | Sequence[Mapping[str, Any]]",
    modalities: dict[str, Modality],
    most_rows: int | None = None,
) -> "tuple[SampleTable, pd.DataFrame]":
    """At least one sample for every row of `source`, and the rows as text.

    `most_rows` takes only so many, evenly spread.
    """
    import pandas as pd

    headings = _headings(modalities)
    if isinstance(source, str | os.PathLike):
        sheet = read_sheet(Path(source).expanduser(), ["label", *headings])
    else:
        sheet = _sheet_from_python(source)
    _require_any(sheet, headings)
    if most_rows:
        some = slice(None, None, len(sheet.rows) // most_rows + 1)
        sheet = replace(sheet, rows=sheet.rows[some], lines=sheet.lines and sheet.lines[some])
    cut = _read_and_cut(sheet, modalities, learn=False)
    count = len(cut.rows)
    table = SampleTable(
        modalities, cut.cells, [""] * count, ["test"] * count, source_rows=cut.rows, spans=cut.spans
    )
    text = [[_as_text(value) for value in row] for row in sheet.rows]
    return table, pd.DataFrame(text, columns=sheet.headings, dtype=str)


def _sheet_from_python(source: "pd.DataFrame | Sequence[Mapping[str, Any]]") -> Sheet:
    import pandas as pd

    if isinstance(source, pd.DataFrame):
        headings, rows = list(source.columns), source.to_numpy(object).tolist()
    else:
        records = [source] if isinstance(source, Mapping) else list(source)
        if not all(isinstance(record, Mapping) for record in records):
            raise DataError("Give each sample as a mapping, as in [{'note': 'some text'}].")
        headings = list(dict.fromkeys(key for record in records for key in record))
        rows = [[record.get(heading) for heading in headings] for record in records]
    if not rows:
        raise DataError("The input has no rows.")
    rows = [[None if pd.api.types.is_scalar(v) and pd.isna(v) else v for v in row] for row in rows]
    return Sheet("The input", Path.cwd(), [str(heading) for heading in headings], rows)


def _as_text(value: Any) -> str:
    if value is None:
        return ""
    is_table = isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0
    return f"<{len(value)} values>" if is_table else str(value)


def _headings(modalities: dict[str, Modality]) -> list[str]:
    return list(dict.fromkeys(m.column or name for name, m in modalities.items()))


def _require_any(sheet: Sheet, headings: Collection[str]) -> None:
    if all(sheet.column(heading) is None for heading in headings):
        raise DataError(
            f"{sheet.name} has none of the columns {', '.join(headings)}. "
            f"Its headings are: {', '.join(sheet.headings):.300}"
        )


def _read_and_cut(sheet: Sheet, modalities: dict[str, Modality], *, learn: bool) -> _Cut:
    reader, resolved, wholes = ColumnReader(sheet), {}, {}
    for name, modality in modalities.items():
        values = sheet.column(modality.column or name) or [None] * len(sheet.rows)
        resolved[name], wholes[name] = reader.read(modality, values, learn=learn)

    cutter = Cutter(resolved)
    cut = _Cut(resolved, wholes, {name: [] for name in wholes}, [], [])
    for row, span in enumerate(_spans(sheet, resolved)):
        for covered, cells in cutter.cut({n: column[row] for n, column in wholes.items()}, span):
            cut.rows.append(row)
            cut.spans.append(covered)
            for name, cell in cells.items():
                cut.cells[name].append(cell)
    return cut


def _spans(sheet: Sheet, modalities: dict[str, Modality]) -> list[Span]:
    if not any(modality.kind in TIMED_KINDS for modality in modalities.values()):
        return [UNCUT] * len(sheet.rows)
    starts, ends = (sheet.column(h) or [None] * len(sheet.rows) for h in ("start", "end"))
    spans = []
    for row, (start, end) in enumerate(zip(starts, ends, strict=True)):
        try:
            span = _moment(start, UNCUT[0]), _moment(end, UNCUT[1])
            if not 0 <= span[0] < span[1]:
                raise ValueError
        except ValueError:
            raise DataError(
                f"{sheet.where(row)}: cannot cut from '{start or ''}' to '{end or ''}'. Write "
                "`start` and `end` as in 12.5, 1:02.5 or 2024-05-31 14:00:05, the start first."
            ) from None
        spans.append(span)
    return spans


def _moment(value: Any, default: float) -> float:
    if value is None or value == "":
        return default
    if ":" in str(value):
        return parse_time(str(value))
    number = parse_number(str(value).removesuffix("s"))
    return default if math.isnan(number) else number * (epoch_unit(number) or 1)


def _labels(sheet: Sheet, classes: list[str]) -> list[str]:
    labels = unify(sheet.require("label"), classes)
    if "" in labels:
        raise DataError(
            f"{sheet.where(labels.index(''))} has no label ({labels.count('')} such rows in all). "
            "Fill it in or delete the row."
        )
    if len(set(labels)) > MAX_CLASSES:
        raise DataError(
            f"{sheet.name} has {len(set(labels)):,} different labels, and the limit is "
            f"{MAX_CLASSES:,}. `label` must hold a class, not an id or a measurement."
        )
    return labels


def _names(sheet: Sheet, heading: str) -> list[str] | None:
    cells = sheet.column(heading)
    return unify(cells) if cells and any(cells) else None


def _given_splits(sheet: Sheet) -> list[Split] | None:
    words = _names(sheet, "split")
    for row, word in enumerate(words or ()):
        if word.lower() not in _SPLIT_WORDS:
            hint = suggest(word, ("train", "val", "test")) if word else ""
            raise DataError(
                f"{sheet.where(row)}: the split is '{word:.40}', not train, val or test. {hint}"
            )
    return [_SPLIT_WORDS[word.lower()] for word in words] if words else None


def _devices(sheet: Sheet, splits: list[Split] | None) -> list[str] | None:
    devices = _names(sheet, "device")
    for row, device in enumerate(devices or ()):
        if not device and (not splits or splits[row] == "train"):
            raise DataError(
                f"{sheet.where(row)} names no device. Fill it in, or remove the `device` column. "
                "Only a row whose `split` is val or test may have none."
            )
    return devices


def _check_groups(sheet: Sheet, groups: list[str], splits: list[Split]) -> None:
    sides: dict[str, Split] = {}
    for row, (group, split) in enumerate(zip(groups, splits, strict=True)):
        if group and sides.setdefault(group, split) != split:
            raise DataError(
                f"{sheet.where(row)}: the group '{group}' is in both {sides[group]} and {split}. "
                "Keep a group on one side, or remove the `split` or the `group` column."
            )


def _usable(sheet: Sheet, cut: _Cut, splits: Sequence[Split | None]) -> list[int]:
    filled = [any(c is not None for c in cells) for cells in zip(*cut.cells.values(), strict=True)]
    if not any(filled):
        raise DataError(f"{sheet.name} has only empty cells under {', '.join(cut.cells)}.")
    if empty := filled.count(False):
        first = sheet.where(cut.rows[filled.index(False)])
        log.warning("%d rows have no modality and are left out. The first: %s.", empty, first)
    return [index for index, split in enumerate(splits) if split and filled[index]]


def _check_sides(sheet: Sheet, table: SampleTable, *, has_groups: bool, tests: bool) -> None:
    if "train" not in table.splits:
        raise DataError(f"{sheet.name} has no training rows. Set the `split` of some to train.")
    if len(set(table.labels)) < 2:
        raise DataError(f"Every label in {sheet.name} is '{table.labels[0]}'. Two are needed.")
    if ("test" in table.splits or not tests) and "val" in table.splits:
        return
    needed = "three groups, or no `group` column" if has_groups else "three different samples"
    raise DataError(
        f"{sheet.name} is too small to spare samples for validation and test. "
        f"A class needs {needed}."
    )

"""A user's own data, from its sheet to split samples. See `docs/data.md`."""

from collections.abc import Sequence
from dataclasses import replace

from fedweave_core.errors import DataError, SettingsError
from fedweave_core.modality import TIMED_KINDS, window_overlap
from fedweave_core.progress import log
from fedweave_core.protocol.privacy.rules import check_layout
from fedweave_core.protocol.split_choice import Instruction
from fedweave_core.readers.manifest.bookkeeping import (
    check_groups,
    given_splits,
    named_devices,
    names_under,
)
from fedweave_core.readers.manifest.cells import Cut, read_and_cut
from fedweave_core.readers.manifest.contents import Contents
from fedweave_core.readers.manifest.labels import check_classes, read_labels, without_stray_rows
from fedweave_core.readers.manifest.number_columns import number_columns
from fedweave_core.readers.manifest.private import recordings_of, split_rows
from fedweave_core.readers.manifest.sheet import Sheet
from fedweave_core.readers.manifest.splitting import Splitter
from fedweave_core.readers.manifest.wide import is_offered, with_named_columns
from fedweave_core.readers.names import heading_key, label_key, name_key
from fedweave_core.readers.signals.remarks import remarks_about
from fedweave_core.readers.sources.opening import open_source
from fedweave_core.readers.sources.wanted import Wanted, headings_of
from fedweave_core.readers.splits.folds import with_owners
from fedweave_core.readers.splits.outcome import what_is_held_out
from fedweave_core.samples import SampleTable, Split
from fedweave_core.settings import Settings


def sheet_of(settings: Settings, *, own_device: bool = False) -> Sheet:
    """The rows at `settings.data` that a run uses."""
    if settings.data is None:
        raise SettingsError("Name the manifest, as in `data: samples.csv`.")
    if not settings.modalities:
        raise SettingsError("A manifest needs `modalities`, as in `{photo: image, note: text}`.")
    if settings.dataset_options and not settings.dataset:
        raise SettingsError("`dataset-options` needs a `dataset`. A manifest has no options.")
    wanted = Wanted.by_settings(settings, own_device=own_device)
    if heading_key(wanted.label_heading) in map(heading_key, headings_of(wanted.modalities)):
        raise SettingsError(
            f"The `{wanted.label_heading}` column is the answer, so it cannot be a modality too."
        )
    sheet = open_source(settings.data, wanted)
    return sheet if settings.split_version == 1 else without_stray_rows(sheet, wanted.classes)


def read_manifest(
    sheet: Sheet, settings: Settings, instruction: Instruction | None, device: str = ""
) -> SampleTable:
    """The sheet's labelled samples. With an `instruction`, they are those of one `device`."""
    own_device, wanted = instruction is not None, Wanted.by_settings(settings)
    labels = read_labels(sheet, wanted.classes, label_key(settings))
    if settings.split_version > 1:
        check_classes(sheet, labels, wanted.classes, is_everything=not own_device)
    numbers = number_columns(sheet, wanted.modalities.values())
    if private := settings.is_private:
        check_layout(wanted.modalities, settings)
    # In a private run, no value has a say in which columns a range takes.
    modalities = with_named_columns(
        sheet, wanted.modalities, (lambda _: None) if private else numbers
    )
    for name, modality in modalities.items():
        if not (own_device or is_offered(sheet, name, modality)):
            is_plain = modality.kind == "vector" and not modality.columns
            remedy = "A vector with a column for each number lists them in `columns`. " * is_plain
            sheet.locate(headings_of({name: modality})[0], remedy)
    given = given_splits(sheet)
    groups = names_under(sheet, "group")
    devices = None if own_device else named_devices(sheet, given)
    if settings.folds:
        devices = devices and with_owners(devices, groups)
    elif given and groups:
        check_groups(sheet, groups, given)

    cut = read_and_cut(sheet, modalities, numbers, learn=not private, apart=private)
    splitter = Splitter(
        sheet=sheet,
        numbers=numbers if any(modality.columns for modality in modalities.values()) else None,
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
    if private:
        owners = list(map(name_key, devices or [device] * len(sheet)))
        outcome, dropped_copies = split_rows(sheet, cut, given, groups, owners, settings), 0
    else:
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
        overlap=window_overlap(cut.modalities.values()),
        recordings=per_sample(recordings_of(cut, len(sheet))) if private else None,
        recorded_rates=cut.recorded_rates(rows),
        carved=outcome.carved,
        grouping="groups" if groups else "recordings" if splitter.is_cut else "rows",
        dropped_copies=dropped_copies,
        remarks={name: remarks_about(wholes) for name, wholes in cut.wholes.items()},
        offer=outcome.offer,
    )
    # A real device may hold very little, since the others make up for it.
    if not (own_device or private):
        tests = not settings.folds or settings.fold is not None
        _check_sides(sheet, table, has_groups=bool(groups), tests=tests)
    recordings = per_sample(splitter.recordings) if outcome.carved else None
    return replace(table, held_out=what_is_held_out(table, per_sample(groups), recordings))


def _usable(sheet: Sheet, cut: Cut, splits: Sequence[Split | None]) -> list[int]:
    filled = [any(c is not None for c in cells) for cells in zip(*cut.cells.values(), strict=True)]
    if not any(filled):
        raise DataError(f"{sheet.name} has only empty cells under {', '.join(cut.cells)}.")
    if empty := filled.count(False):
        first = sheet.where(cut.rows[filled.index(False)])
        log.warning("%d rows have no modality and are left out. The first: %s.", empty, first)
    return [index for index, split in enumerate(splits) if split and filled[index]]


def _check_sides(sheet: Sheet, table: SampleTable, *, has_groups: bool, tests: bool) -> None:
    if "train" not in table.splits:
        remedy = (
            "Put some in a folder `train`"
            if sheet.of_folders
            else "Set the `split` of some to train"
        )
        raise DataError(f"{sheet.name} has no training rows. {remedy}.")
    if len(set(table.labels)) < 2:
        raise DataError(f"Every label in {sheet.name} is '{table.labels[0]}'. Two are needed.")
    if ("test" in table.splits or not tests) and "val" in table.splits:
        return
    needed = "three groups, or no `group` column" if has_groups else "three different samples"
    raise DataError(
        f"{sheet.name} is too small to spare samples for validation and test. "
        f"A class needs {needed}."
    )

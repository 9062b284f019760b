"""Labelled samples in a trained model's terms, for scoring it or adapting it."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import get_args

import numpy as np

from client_app.data.extraction import extract_features
from fedweave_core.errors import DataError
from fedweave_core.features import Features
from fedweave_core.modality import TIMED_KINDS
from fedweave_core.progress import log
from fedweave_core.protocol.model_spec import ModelSpec
from fedweave_core.readers import is_manifest, read_samples
from fedweave_core.readers.manifest.bookkeeping import given_splits, names_under
from fedweave_core.readers.manifest.labels import read_labels, without_stray_rows
from fedweave_core.readers.manifest.reader import read_manifest, sheet_of
from fedweave_core.readers.manifest.sheet import LABEL, Sheet
from fedweave_core.readers.manifest.unlabelled import samples_for_model
from fedweave_core.readers.names import class_key, unify
from fedweave_core.readers.sources.opening import Source, open_labelled
from fedweave_core.readers.sources.wanted import Wanted
from fedweave_core.samples import SampleTable, Split
from fedweave_core.settings import Settings


@dataclass(frozen=True)
class LabelledSamples:
    """Each array has an entry per sample. A long recording gives a sample per window."""

    features: Features  # a sample may have no usable modality
    labels: np.ndarray  # spelled as in the model's classes, where they are among them
    groups: np.ndarray  # a number for each sample's `group`, or else its recording, or else its row
    rows: np.ndarray  # of `sheet`
    sheet: Sheet  # the input
    is_split: bool  # whether the input says which rows are for training


def read_labelled(
    source: Source,
    spec: ModelSpec,
    *,
    splits: Collection[Split] | None = None,
    models_dir: Path | None = None,
) -> LabelledSamples:
    """The samples of a source with any subset of the model's modalities.

    If it has a `split` column, `splits` says which rows are wanted. None takes them all.
    """
    sought = Wanted.by_model(spec)
    with open_labelled(source, sought) as opened:
        sheet = without_stray_rows(opened, spec.classes)
        labels = np.array(read_labels(sheet, spec.classes, class_key(spec.classes)))
        table, given = samples_for_model(sheet, sought.modalities), given_splits(sheet)
    rows = np.array(table.source_rows or range(len(table)), int)
    wanted = _wanted(np.array(given)[rows], splits, sheet) if given else np.arange(len(rows))
    features, rows = extract_features(table, wanted.tolist(), models_dir=models_dir), rows[wanted]
    groups = _groups(sheet, spec)[rows]
    return LabelledSamples(features, labels[rows], groups, rows, sheet, is_split=bool(given))


def read_experiment(
    settings: Settings,
    spec: ModelSpec,
    *,
    splits: Collection[Split] | None = None,
    models_dir: Path | None = None,
) -> LabelledSamples:
    """The samples of an experiment's manifest or data set, split as its run would split them."""
    table, sheet, rows = _table_and_sheet(_in_units_of(spec, settings))
    if not (shared := {n: m for n, m in table.modalities.items() if n in spec.sensors}):
        raise DataError(f"The experiment has none of the modalities {', '.join(spec.modalities)}.")
    for name, modality in shared.items():
        if modality.window != (window := spec.sensors[name].modality.window):
            log.warning(
                "The experiment's `window` of '%s' is %s, but the model was trained with %s.",
                name,
                modality.window or "unset",
                window or "none",
            )
    wanted = _wanted(np.array(table.splits), splits, sheet)
    features = extract_features(
        replace(table, modalities=shared), wanted.tolist(), models_dir=models_dir
    )
    labels = np.array(unify(table.labels, spec.classes, class_key(spec.classes)))
    groups = np.unique(table.groups or rows, return_inverse=True)[1]
    return LabelledSamples(features, labels[wanted], groups[wanted], rows[wanted], sheet, True)


def _in_units_of(spec: ModelSpec, settings: Settings) -> Settings:
    """An experiment's files would otherwise stay in the unit that most of them have."""
    modalities = dict(settings.modalities)
    for name in modalities.keys() & spec.sensors.keys() if is_manifest(settings) else ():
        if units := spec.sensors[name].modality.units:
            modalities[name] = modalities[name].model_copy(update={"units": units})
    return settings.model_copy(update={"modalities": modalities})


def _table_and_sheet(settings: Settings) -> tuple[SampleTable, Sheet, np.ndarray]:
    """The samples; their sheet, or what a data set has in its place; and each sample's row."""
    if is_manifest(settings):
        sheet = sheet_of(settings)
        table = read_manifest(sheet, settings, None)
        return table, sheet, np.array(table.source_rows)
    table = read_samples(settings)
    columns = {LABEL: table.labels, "device": table.devices, "group": table.groups}
    given = {heading: cells for heading, cells in columns.items() if cells}
    sheet = Sheet(f"The data set {settings.dataset}", Path(), list(given), list(given.values()))
    return table, sheet, np.arange(len(table))


def _wanted(sides: np.ndarray, splits: Collection[Split] | None, sheet: Sheet) -> np.ndarray:
    wanted = np.flatnonzero(np.isin(sides, list(get_args(Split) if splits is None else splits)))
    if not wanted.size:
        raise DataError(
            f"{sheet.name} has no row whose `split` is {' or '.join(splits or ())}. "
            f"It has {' and '.join(np.unique(sides))} rows."
        )
    return wanted


def _groups(sheet: Sheet, spec: ModelSpec) -> np.ndarray:
    """A number per row."""
    keys = [f"row {row}" for row in range(len(sheet))]
    for name, sensor in reversed(spec.sensors.items()):
        if sensor.modality.kind in TIMED_KINDS:
            for row, cell in enumerate(sheet.text(sensor.modality.column or name) or ()):
                if Path(cell).suffix:  # a file, and not a blank or an array from Python
                    keys[row] = f"file {cell}"
    for row, group in enumerate(names_under(sheet, "group") or ()):
        if group:
            keys[row] = f"group {group}"
    return np.unique(keys, return_inverse=True)[1]

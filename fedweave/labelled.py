"""Labelled samples in a trained model's terms, for scoring it or adapting it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias, get_args

import numpy as np
import pandas as pd

from client_app.data.extraction import extract_features
from fedweave_core.errors import DataError
from fedweave_core.features import Features
from fedweave_core.modality import TIMED_KINDS
from fedweave_core.progress import log
from fedweave_core.protocol.model_spec import ModelSpec
from fedweave_core.readers import read_samples, read_unlabelled
from fedweave_core.readers.manifest.reader import _given_splits, _headings, _labels, _names
from fedweave_core.readers.manifest.sheet import Sheet, read_sheet
from fedweave_core.readers.names import unify
from fedweave_core.samples import SampleTable, Split
from fedweave_core.settings import Settings

Source: TypeAlias = Path | str | pd.DataFrame | Mapping[str, Any] | Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class LabelledSamples:
    """Each array has an entry per sample. A long recording gives a sample per window."""

    features: Features  # a sample may have no usable modality
    labels: np.ndarray  # spelled as in the model's classes, where they are among them
    groups: np.ndarray  # a number for each sample's `group`, or else its recording, or else its row
    rows: np.ndarray  # of `sheet`
    sheet: Sheet  # the input, as text
    is_split: bool  # whether the input says which rows are for training


def read_labelled(
    source: Source,
    spec: ModelSpec,
    *,
    splits: Collection[Split] | None = None,
    models_dir: Path | None = None,
) -> LabelledSamples:
    """The samples of a manifest with any subset of the model's modalities.

    If it has a `split` column, `splits` says which rows are wanted. None takes them all.
    """
    source = [source] if isinstance(source, Mapping) else source
    source = Path(source).expanduser() if isinstance(source, str | Path) else source
    modalities = {name: sensor.modality for name, sensor in spec.sensors.items()}
    table, text = read_unlabelled(source, modalities)
    if isinstance(source, Path):
        sheet = read_sheet(source, ["label", *_headings(modalities)])  # for its line numbers
    else:
        cells = [[cell.strip() for cell in row] for row in text.to_numpy().tolist()]
        sheet = Sheet("The input", Path(), list(text.columns), cells)
    labels, given = np.array(_labels(sheet, spec.classes)), _given_splits(sheet)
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
    table = read_samples(settings)
    sheet, rows = _sheet_of(table, settings)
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
    labels = np.array(unify(table.labels, spec.classes))
    groups = np.unique(table.groups or rows, return_inverse=True)[1]
    return LabelledSamples(features, labels[wanted], groups[wanted], rows[wanted], sheet, True)


def _sheet_of(table: SampleTable, settings: Settings) -> tuple[Sheet, np.ndarray]:
    """The manifest, or what a data set has in its place; and each sample's row."""
    if settings.data and settings.dataset in (None, "manifest"):
        sheet = read_sheet(settings.data, ["label", *_headings(table.modalities)])
        return sheet, np.array(table.source_rows)
    columns = {"label": table.labels, "device": table.devices, "group": table.groups}
    given = {heading: cells for heading, cells in columns.items() if cells}
    rows = list(zip(*given.values(), strict=True))
    return Sheet(f"The data set {settings.dataset}", Path(), list(given), rows), np.arange(
        len(rows)
    )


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
    keys = [f"row {row}" for row in range(len(sheet.rows))]
    for name, sensor in reversed(spec.sensors.items()):
        if sensor.modality.kind in TIMED_KINDS:
            for row, cell in enumerate(sheet.column(sensor.modality.column or name) or ()):
                if Path(cell).suffix:  # a file, and not a blank or an array from Python
                    keys[row] = f"file {cell}"
    for row, group in enumerate(_names(sheet, "group") or ()):
        if group:
            keys[row] = f"group {group}"
    return np.unique(keys, return_inverse=True)[1]

"""Labelled samples in a trained model's terms, for scoring it or adapting it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from client_app.data.extraction import extract_features
from fedweave_core.errors import DataError
from fedweave_core.features import Features
from fedweave_core.modality import TIMED_KINDS
from fedweave_core.protocol.model_spec import ModelSpec
from fedweave_core.readers import read_unlabelled
from fedweave_core.readers.manifest.reader import _given_splits, _labels, _names
from fedweave_core.readers.manifest.sheet import Sheet
from fedweave_core.samples import Split

Source: TypeAlias = Path | str | pd.DataFrame | Mapping[str, Any] | Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class LabelledSamples:
    """Each array has an entry per sample. A long recording gives a sample per window."""

    features: Features  # a sample may have no usable modality
    labels: np.ndarray  # spelled as in the model's classes, where they are among them
    groups: np.ndarray  # a number for each sample's `group`, or else its recording, or else its row
    rows: np.ndarray  # of `sheet`
    sheet: Sheet  # the input, as text
    splits: list[Split] | None  # of each row of `sheet`, if it has a `split` column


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
    name = str(source) if isinstance(source, Path) else "The input"
    cells = [[cell.strip() for cell in row] for row in text.to_numpy().tolist()]
    sheet = Sheet(name, Path(), list(text.columns), cells)
    labels, given = np.array(_labels(sheet, spec.classes)), _given_splits(sheet)

    rows = np.array(table.source_rows or range(len(table)), int)
    wanted = np.arange(len(rows))
    if given and splits is not None:
        wanted = np.flatnonzero(np.isin(given, list(splits))[rows])
        if not wanted.size:
            raise DataError(f"{name} has no row whose `split` is {' or '.join(splits)}.")
    features = extract_features(table, wanted.tolist(), models_dir=models_dir)
    rows = rows[wanted]
    return LabelledSamples(features, labels[rows], _groups(sheet, spec)[rows], rows, sheet, given)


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

"""A DataFrame, `(X, y)`, a dict of arrays, or a dict for each sample."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fedweave_core.errors import DataError
from fedweave_core.readers.manifest.sheet import LABEL, Sheet, check_size, is_array
from fedweave_core.readers.names import heading_key
from fedweave_core.readers.sources.wanted import Wanted, by_column

NAME = "The input"
FEATURES = "features"
_FORMS = "Give a DataFrame, (X, y), a dict of arrays, or a dict for each sample."

Named = list[tuple[str, Any]]


def sheet_of_values(source: Any, wanted: Wanted) -> Sheet:
    """Paths in it start from the working directory."""
    if isinstance(source, tuple) and len(source) == 2 and is_array(source[1]):
        samples, labels = source
        named = list(samples.items()) if isinstance(samples, Mapping) else _named(samples, wanted)
        answers = {wanted.label_heading, getattr(labels, "name", None)}
        if leaked := [heading for heading, _ in named if heading in answers]:
            raise DataError(f"X has the column '{leaked[0]}', which is the answer. Drop it.")
        named.append((wanted.label_heading, labels))
    else:
        named = _named(source, wanted)
    if not named:
        raise DataError(f"{NAME} has no rows.")
    for heading, values in named:
        if not is_array(values):
            raise DataError(f"'{heading}' must have an entry for each sample. {_FORMS}")
        if len(values) != len(named[0][1]):
            raise DataError(
                f"'{heading}' has {len(values):,} entries, but '{named[0][0]}' has "
                f"{len(named[0][1]):,}. Give each an entry for every sample, and None for a gap."
            )
    if not len(named[0][1]):
        raise DataError(f"{NAME} has no rows.")
    check_size(NAME, len(named[0][1]), len(named))
    headings = [str(heading) for heading, _ in named]
    columns = [_column(str(heading), values, wanted) for heading, values in named]
    return Sheet(NAME, Path.cwd(), headings, columns, label=wanted.label_heading)


def is_a_log(sheet: Sheet, wanted: Wanted) -> bool:
    """Whether the labelled rows are the steps of a signal, and not samples."""
    if not wanted.modalities or sheet.find(sheet.label) is None:
        return False
    are_signals = all(modality.kind == "signal" for modality in wanted.modalities.values())
    numbers = [n for n, own in enumerate(sheet.columns) if getattr(own, "ndim", 0) == 1]
    are_numbers = set(map(sheet.find, by_column(wanted.modalities))) <= {None, *numbers}
    has_arrays = any(is_array(next(iter(own))) for own in sheet.columns)
    return are_signals and are_numbers and bool(numbers) and not has_arrays


def _named(source: Any, wanted: Wanted) -> Named:
    if hasattr(source, "columns"):
        if hasattr(source, "iloc"):
            named = [(str(h), source.iloc[:, place]) for place, h in enumerate(source.columns)]
            is_timed = source.index.dtype.kind == "M" and "time" not in source.columns
            is_timed &= not any(
                heading in source.columns for heading in by_column(wanted.modalities)
            )
            is_timed &= all(modality.kind == "signal" for modality in wanted.modalities.values())
            return [("time", source.index)] * is_timed + named
        return [(heading, np.asarray(source[heading])) for heading in source.columns]
    if isinstance(source, Mapping):
        if _is_many(source, wanted):
            return list(source.items())
        source = [source]
    if hasattr(source, "toarray"):
        raise DataError("A sparse matrix is not read. Pass `X.toarray()`.")
    if not hasattr(source, "__iter__"):
        raise DataError(f"Cannot read samples from a {type(source).__name__}. {_FORMS}")
    samples = source if is_array(source) else list(source)
    if getattr(samples, "ndim", 1) == 1 and all(isinstance(own, Mapping) for own in samples):
        headings = dict.fromkeys(key for record in samples for key in record)
        return [(heading, [record.get(heading) for record in samples]) for heading in headings]
    if len(columns := by_column(wanted.modalities)) > 1:
        raise DataError(
            f"Say which of {', '.join(columns)} the samples are from. Give each as a mapping, "
            f"as in [{{'{next(iter(columns))}': ...}}], or give a dict of arrays."
        )
    return [(next(iter(columns), FEATURES), samples)]


def _is_many(source: Mapping[Any, Any], wanted: Wanted) -> bool:
    """Whether a dict holds a column under each key, and not one sample."""
    labels = {heading_key(wanted.label_heading), LABEL}
    kinds = {heading_key(h): own[0].kind for h, own in by_column(wanted.modalities).items()}
    for heading, values in source.items():
        key = heading_key(str(heading))
        dimensions = getattr(values, "ndim", int(is_array(values)))
        is_known = key in labels or key in kinds or not wanted.modalities
        if is_known and dimensions > {"signal": 2, "vector": 1}.get(kinds.get(key, ""), 0):
            return True
    return False


def _column(heading: str, values: Any, wanted: Wanted) -> Collection[Any]:
    """An array of numbers, or else a list in which None is a gap."""
    import pandas as pd

    is_label = heading_key(heading) == heading_key(wanted.label_heading)
    if hasattr(values, "ndim") or is_label:
        array = np.asarray(values)
        if is_label and array.ndim > 1:
            if array.size != len(array):
                raise DataError(
                    f"The labels have the shape {array.shape}. Give one class for each sample, "
                    "as `y.argmax(1)` does for one-hot rows."
                )
            values = array = array.ravel()
        if array.dtype.kind in "biuf":
            return array
        if array.ndim > 1 or isinstance(values, np.ndarray):
            values = list(array) if array.ndim > 1 else array.tolist()
    return [
        None
        if not isinstance(cell, str) and pd.api.types.is_scalar(cell) and pd.isna(cell)
        else cell
        for cell in values
    ]

"""The one way from what a user names as data to its Sheet."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from fedweave_core.errors import DataError, SettingsError
from fedweave_core.readers.manifest.sheet import LABEL, Sheet
from fedweave_core.readers.sources.class_folders import read_class_folders
from fedweave_core.readers.sources.csv_file import read_csv
from fedweave_core.readers.sources.files import WORKBOOK_SUFFIXES, list_files
from fedweave_core.readers.sources.kept_values import KEPT_SUFFIX, read_kept
from fedweave_core.readers.sources.python_values import sheet_of_values
from fedweave_core.readers.sources.wanted import Wanted, headings_of
from fedweave_core.readers.sources.workbook import read_workbook

if TYPE_CHECKING:
    import pandas as pd

Source: TypeAlias = "Path | str | pd.DataFrame | np.ndarray | Mapping[str, Any] | Sequence[Any]"


def open_source(source: Source, wanted: Wanted) -> Sheet:
    """A table, a folder of classes, logs that label themselves, or Python values."""
    if not isinstance(source, str | os.PathLike):
        return sheet_of_values(source, wanted)
    path = Path(source).expanduser()
    if path.suffix == KEPT_SUFFIX:
        return replace(read_kept(path), label=wanted.label_heading)
    if path.is_dir():
        return read_class_folders(path, list_files(path), wanted)
    if not path.exists():
        raise DataError(f"{path} does not exist. Name a table or a folder.")
    expected = [wanted.label_heading, LABEL, *headings_of(wanted.modalities)]
    return replace(read_table(path, expected, wanted.sheet), label=wanted.label_heading)


def read_table(path: Path, expected: Collection[str], sheet: str | None = None) -> Sheet:
    """A CSV file or a workbook, from the row that has the most of the `expected` headings."""
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        return read_workbook(path, expected, sheet)
    if sheet:
        raise SettingsError(f"{path} is no workbook, so it has no `sheet`. Leave that out.")
    return read_csv(path, expected)

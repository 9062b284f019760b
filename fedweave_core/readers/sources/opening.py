"""The one way from what a user names as data to its Sheet."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from fedweave_core.errors import DataError, SettingsError
from fedweave_core.readers.manifest.sheet import LABEL, Sheet
from fedweave_core.readers.names import heading_key
from fedweave_core.readers.sources.class_folders import read_class_folders
from fedweave_core.readers.sources.csv_file import read_csv
from fedweave_core.readers.sources.files import WORKBOOK_SUFFIXES, Parts, list_files
from fedweave_core.readers.sources.first_rows import first_rows
from fedweave_core.readers.sources.kept_values import (
    KEPT_SUFFIX,
    is_kept,
    kept_briefly,
    kept_content,
    read_kept,
)
from fedweave_core.readers.sources.logs import are_logs, is_log, read_logs
from fedweave_core.readers.sources.python_values import is_a_log, sheet_of_values
from fedweave_core.readers.sources.wanted import Wanted, headings_of
from fedweave_core.readers.sources.workbook import read_workbook

if TYPE_CHECKING:
    import pandas as pd

_TABLES_LOOKED_AT = 10

Source: TypeAlias = "Path | str | pd.DataFrame | np.ndarray | Mapping[str, Any] | Sequence[Any]"


def open_source(source: Source, wanted: Wanted) -> Sheet:
    """A table, a folder of classes, logs that label themselves, or Python values."""
    if not isinstance(source, str | os.PathLike):
        return sheet_of_values(source, wanted)
    path = Path(source).expanduser()
    if path.suffix == KEPT_SUFFIX:
        return replace(read_kept(path), label=wanted.label_heading)
    if is_kept(path):
        kept_content(path)
    if path.is_dir():
        files = list_files(path)
        _refuse_manifest_among(path, files, wanted)
        return (read_logs if are_logs(path, files, wanted) else read_class_folders)(
            path, files, wanted
        )
    if not path.exists():
        raise DataError(f"{path} does not exist. Name a table or a folder.")
    if is_log(path, wanted):
        return read_logs(path, None, wanted)
    expected = [wanted.label_heading, LABEL, *headings_of(wanted.modalities)]
    return replace(read_table(path, expected, wanted.sheet), label=wanted.label_heading)


@contextmanager
def open_labelled(source: Source, wanted: Wanted) -> Iterator[Sheet]:
    """The same, for a trained model. The labels may also be under `label`, or in a log's frame."""
    sheet = open_source(source, wanted)
    if sheet.find(sheet.label) is None and sheet.find(LABEL) is not None:
        sheet, wanted = replace(sheet, label=LABEL), replace(wanted, label=LABEL)
    if is_a_log(sheet, wanted):
        with kept_briefly(sheet, wanted) as path:
            yield open_source(path, wanted)
    else:
        yield sheet


def read_table(path: Path, expected: Collection[str], sheet: str | None = None) -> Sheet:
    """A CSV file or a workbook, from the row that has the most of the `expected` headings."""
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        return read_workbook(path, expected, sheet)
    if sheet:
        raise SettingsError(f"{path} is no workbook, so it has no `sheet`. Leave that out.")
    return read_csv(path, expected)


def _refuse_manifest_among(folder: Path, files: Sequence[Parts], wanted: Wanted) -> None:
    """The folders beside a manifest are unlikely to be its classes."""
    tables = [folder / name for name, *below in files if not below]
    tables = [path for path in tables if path.suffix.lower() in (".csv", ".tsv", ".xlsx")]
    headings = set(map(heading_key, headings_of(wanted.modalities)))
    for path in tables[:_TABLES_LOOKED_AT]:
        rows = (set(map(heading_key, row)) for row in first_rows(path))
        has_header = any(
            heading_key(wanted.label_heading) in row and row & headings for row in rows
        )
        if has_header and not is_log(path, wanted):
            raise DataError(f"{folder} holds a manifest. Name {path} as the data, or move it away.")

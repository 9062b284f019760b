"""What users hand a model: a manifest, a file, a folder, a DataFrame or dicts."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from rapidfuzz.distance import OSA

from fedweave.prediction.loose_files import is_manifest, rows_of_files
from fedweave_core.errors import DataError
from fedweave_core.modality import Modality
from fedweave_core.readers import read_unlabelled
from fedweave_core.readers.names import heading_key
from fedweave_core.readers.sources.opening import Source
from fedweave_core.readers.sources.wanted import headings_of
from fedweave_core.samples import SampleTable

_OWN_HEADINGS = {"label", "split", "device", "group", "start", "end", "file", "prediction"}


def read_inputs(
    samples: Source, modalities: dict[str, Modality], sensor: str | None = None
) -> tuple[SampleTable, pd.DataFrame]:
    """The samples, and the input's rows as text. `sensor` names the modality of loose files."""
    headings = headings_of(modalities)
    if isinstance(samples, str | Path):
        path = Path(samples).expanduser()
        if sensor or not is_manifest(path, modalities):
            files = rows_of_files(path, modalities, sensor)
            table = read_unlabelled(list(files.values()), modalities)[0]
            return table, pd.DataFrame({"file": list(map(str, files))})
        table, rows = read_unlabelled(path, modalities)
    elif isinstance(samples, pd.DataFrame):
        table, rows = read_unlabelled(samples, modalities)
        rows.index = samples.index
    else:
        records = [samples] if isinstance(samples, Mapping) else list(samples)
        for keys in {tuple(record) for record in records if isinstance(record, Mapping)}:
            _refuse_misspelling(keys, headings)
        table, rows = read_unlabelled(records, modalities)
    _refuse_misspelling(rows.columns, headings)
    return table, rows


def _refuse_misspelling(given: Iterable[Any], headings: Sequence[str]) -> None:
    """The sensor would count as missing, and the answer change without a word."""
    typed = {heading_key(str(name)): name for name in given}
    wanted = {heading_key(name): name for name in headings}
    for key in sorted(typed.keys() - wanted.keys() - _OWN_HEADINGS):
        for absent in sorted(wanted.keys() - typed.keys()):
            if OSA.distance(key, absent) <= 1 + (len(absent) > 5) and len(absent) > 2:
                raise DataError(
                    f"The model has no sensor '{typed[key]}'. Did you mean '{wanted[absent]}'? "
                    f"If not, rename it, or add an empty '{wanted[absent]}'."
                )

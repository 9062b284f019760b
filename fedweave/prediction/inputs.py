"""What users hand a model: a manifest, a file, a folder, a DataFrame or dicts."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedweave.prediction.loose_files import is_manifest, rows_of_files
from fedweave_core.errors import DataError
from fedweave_core.modality import Modality
from fedweave_core.readers import read_unlabelled
from fedweave_core.readers.manifest.sheet import as_text
from fedweave_core.readers.manifest.unlabelled import samples_for_model
from fedweave_core.readers.names import heading_key
from fedweave_core.readers.sources.opening import Source, open_source
from fedweave_core.readers.sources.wanted import Wanted, headings_of
from fedweave_core.samples import SampleTable

_OWN_HEADINGS = {"label", "split", "device", "group", "start", "end", "file", "prediction"}


@dataclass(frozen=True)
class Rows:
    """The input's own columns as text, which results repeat."""

    headings: list[str]
    columns: list[list[str]]
    index: Any = None  # of a DataFrame

    def __len__(self) -> int:
        return len(self.columns[0])

    def without(self, headings: Collection[str]) -> list[tuple[str, list[str]]]:
        return [
            own for own in zip(self.headings, self.columns, strict=True) if own[0] not in headings
        ]


def read_inputs(
    samples: Source, modalities: dict[str, Modality], sensor: str | None = None
) -> tuple[SampleTable, Rows]:
    """`sensor` names the modality of loose files."""
    wanted, headings = Wanted(modalities), headings_of(modalities)
    samples = list(samples) if isinstance(samples, Iterator) else samples
    if isinstance(samples, str | Path):
        path = Path(samples).expanduser()
        if sensor or not is_manifest(path, modalities):
            files, modalities = rows_of_files(path, modalities, sensor)
            table = read_unlabelled(list(files.values()), modalities)
            return table, Rows(["file"], [list(map(str, files))])
    sheet = open_source(samples, wanted)
    table = samples_for_model(sheet, modalities)
    _refuse_misspelling(sheet.headings, headings)
    if isinstance(samples, list | tuple):
        for keys in {tuple(record) for record in samples if isinstance(record, Mapping)}:
            _refuse_misspelling(keys, headings)
    index = samples.index if hasattr(samples, "iloc") else None  # type: ignore[union-attr]
    return table, Rows(sheet.headings, list(map(as_text, sheet.columns)), index)


def _refuse_misspelling(given: Iterable[Any], headings: Sequence[str]) -> None:
    """The sensor would count as missing, and the answer change without a word."""
    typed = {heading_key(str(name)): name for name in given}
    wanted = {heading_key(name): name for name in headings}
    for key in sorted(typed.keys() - wanted.keys() - _OWN_HEADINGS):
        for absent in sorted(wanted.keys() - typed.keys()):
            from rapidfuzz.distance import OSA

            if OSA.distance(key, absent) <= 1 + (len(absent) > 5) and len(absent) > 2:
                raise DataError(
                    f"The model has no sensor '{typed[key]}'. Did you mean '{wanted[absent]}'? "
                    f"If not, rename it, or add an empty '{wanted[absent]}'."
                )

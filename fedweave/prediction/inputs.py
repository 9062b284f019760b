"""What users hand a model: a manifest, a file, a folder, a DataFrame or dicts."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedweave.prediction.loose_files import is_manifest, rows_of_files, told_apart, under_own_names
from fedweave_core.errors import DataError, suggest
from fedweave_core.modality import Modality
from fedweave_core.readers import read_unlabelled
from fedweave_core.readers.manifest.sheet import as_text
from fedweave_core.readers.manifest.unlabelled import samples_for_model
from fedweave_core.readers.names import heading_key
from fedweave_core.readers.signals.headings import find_column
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
    """`sensor` names the modality of loose files, an array, or a DataFrame of one recording."""
    if sensor and sensor not in modalities:
        raise DataError(f"The model has no sensor '{sensor}'. {suggest(sensor, modalities)}")
    if sensor and hasattr(samples, "ndim"):
        samples = {sensor: samples}
    elif hasattr(samples, "iloc") and (recorded := _recorded_in(samples, modalities)):
        samples = dict.fromkeys(recorded, samples)
    samples = list(samples) if isinstance(samples, Iterator) else samples
    if isinstance(samples, str | Path):
        path = Path(samples).expanduser()
        if sensor or not is_manifest(path, modalities):
            files, modalities = rows_of_files(path, modalities, sensor)
            table = read_unlabelled(list(files.values()), modalities)
            return table, Rows(["file"], [list(map(str, files))])
    first = samples[0] if isinstance(samples, list | tuple) and samples else samples
    given = set(first.keys()) if hasattr(first, "keys") else set()
    if given & modalities.keys() and given.isdisjoint(m.column for m in modalities.values()):
        modalities = under_own_names(modalities)
    sheet, headings = open_source(samples, Wanted(modalities)), headings_of(modalities)
    table = samples_for_model(sheet, modalities)
    columns = zip(sheet.headings, sheet.columns, strict=True) if given else ()
    arrays = {heading for heading, cells in columns if getattr(next(iter(cells), 0), "ndim", 0)}
    _refuse_misspelling(sheet.headings, headings, arrays)
    if isinstance(samples, list | tuple):
        for keys in {tuple(record) for record in samples if isinstance(record, Mapping)}:
            _refuse_misspelling(keys, headings)
    index = samples.index if hasattr(samples, "iloc") else None  # type: ignore[union-attr]
    return table, Rows(sheet.headings, list(map(as_text, sheet.columns)), index)


def _recorded_in(frame: Any, modalities: dict[str, Modality]) -> list[str]:
    """The signals whose channels a DataFrame has, unless it has a row for each sample."""
    given = list(map(str, frame.keys()))
    if set(map(heading_key, given)) & set(
        map(heading_key, [*headings_of(modalities), *modalities])
    ):
        return []
    columns = {n: [find_column(c, given) for c in m.channels or ()] for n, m in modalities.items()}
    fitting: dict[str, Any] = {
        name: own for name, own in columns.items() if own and None not in own
    }
    if not (names := told_apart(Path(), fitting)) and fitting:
        raise DataError(f"The rows could be from {' or '.join(fitting)}. Say which with `sensor=`.")
    return names


def _refuse_misspelling(
    given: Iterable[Any], headings: Sequence[str], arrays: Collection[str] = ()
) -> None:
    """The sensor would count as missing, and the answer change without a word.

    For `arrays`, which are surely some sensor's, the same beginning is enough.
    """
    typed = {heading_key(str(name)): name for name in given}
    wanted = {heading_key(name): name for name in headings}
    for key in sorted(typed.keys() - wanted.keys() - _OWN_HEADINGS):
        for absent in sorted(wanted.keys() - typed.keys()):
            from rapidfuzz.distance import OSA

            is_near = OSA.distance(key, absent) <= 1 + (len(absent) > 5) and len(absent) > 2
            if is_near or (typed[key] in arrays and key[:3] == absent[:3]):
                raise DataError(
                    f"The model has no sensor '{typed[key]}'. Did you mean '{wanted[absent]}'? "
                    f"If not, rename it, or add an empty '{wanted[absent]}'."
                )

"""Files that come without a manifest, and which of a model's sensors each is from."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from fedweave_core.errors import DataError
from fedweave_core.modality import Modality
from fedweave_core.readers.names import heading_key
from fedweave_core.readers.signals.reader import read_track
from fedweave_core.readers.sources.files import SUFFIXES, list_files, suffix_of
from fedweave_core.readers.sources.first_rows import first_rows
from fedweave_core.readers.sources.logs import is_log
from fedweave_core.readers.sources.wanted import Wanted, by_column, headings_of

_TABLES = ("csv", "tsv", "txt", "xlsx")


def is_manifest(path: Path, modalities: Mapping[str, Modality]) -> bool:
    """Also for what is nothing else, so that the manifest's reader says what is wrong."""
    if not path.is_file():
        return not path.is_dir()
    kinds = {modality.kind for modality in _columns_for(path, modalities).values()}
    if suffix_of(path.name) not in _TABLES:
        return not kinds
    if "signal" in kinds:
        return not is_log(path, Wanted(modalities))
    return "text" not in kinds or bool(
        _first_cells(path) & set(map(heading_key, headings_of(modalities)))
    )


def rows_of_files(
    path: Path, modalities: Mapping[str, Modality], sensor: str | None
) -> tuple[dict[Path, dict[str, Path | str]], dict[str, Modality]]:
    """A manifest's row for the file, or for each file under the folder that the model can read.

    Also the modalities to read them with.
    """
    every = under_own_names(modalities)
    modalities = {sensor: every[sensor]} if sensor else every
    if path.is_dir():
        listed = (path.joinpath(*parts) for parts in list_files(path))
        files = [file for file in listed if not is_manifest(file, modalities)]
        if not files:
            kinds = " or ".join(sorted({modality.kind for modality in modalities.values()}))
            raise DataError(f"{path} holds no {kinds} file. Name a manifest, or another folder.")
    elif path.is_file():
        files = [path]
    else:
        raise DataError(f"{path} does not exist.")
    own = _as_headed_in(files[0], modalities)
    rows = {file: _row(file, _columns_for(file, own) or _by_column(own)) for file in files}
    return rows, {**every, **own}


def under_own_names(modalities: Mapping[str, Modality]) -> dict[str, Modality]:
    """Signals that shared a file in training, each with its own channels, may now come alone."""

    def is_apart(sharing: Sequence[Modality]) -> bool:
        channels = [channel for own in sharing for channel in own.channels or [""]]
        return all(own.kind == "signal" for own in sharing) and len({*channels}) == len(channels)

    shared = by_column(modalities)
    return {
        name: own.model_copy(update={"column": None})
        if own.column and is_apart(shared[own.column])
        else own
        for name, own in modalities.items()
    }


def _as_headed_in(file: Path, modalities: Mapping[str, Modality]) -> dict[str, Modality]:
    """With `acc_x` for the channel `x` of `acc`, if that is how the file heads it."""
    return {
        name: with_prefix(name, own)
        if own.kind == "signal" and own.channels and _is_prefixed(file, name, own)
        else own
        for name, own in modalities.items()
    }


def with_prefix(name: str, modality: Modality) -> Modality:
    return modality.model_copy(
        update={"channels": [f"{name} {c}" for c in modality.channels or ()]}
    )


def told_apart(file: Path, columns: Mapping[str, Sequence[int]]) -> list[str]:
    """Of the sensors that fit these `columns`: all if each has its own, or else the one named."""
    places = [place for own in columns.values() for place in own]
    if len(columns) == 1 or len(set(places)) == len(places):
        return list(columns)
    words = set(re.split(r"[\W_]+", f"{file.parent.name} {file.stem}".casefold()))
    named = [name for name in columns if name.casefold() in words]
    return named if len(named) == 1 else []


def kinds_of_file(file: Path) -> set[str]:
    return {kind for kind, suffixes in SUFFIXES.items() if suffix_of(file.name) in suffixes}


def _row(file: Path, columns: Mapping[str, Modality]) -> dict[str, Path | str]:
    if len(columns) > 1:
        fitting = {h: own for h, m in columns.items() if (own := _channel_columns(file, m))}
        # Of a file that fits none, the first one's reader says what is wrong.
        if not (headings := told_apart(file, fitting or {next(iter(columns)): ()})):
            raise DataError(
                f"{file} could be from {' or '.join(fitting)}. "
                "Say which with `--sensor`, or `sensor=` in Python."
            )
        columns = {heading: columns[heading] for heading in headings}
    return {
        heading: file.read_text("utf-8-sig", "replace")
        if modality.kind == "text"
        else file.absolute()
        for heading, modality in columns.items()
    }


def _channel_columns(file: Path, modality: Modality) -> Sequence[int]:
    """Empty if the file lacks them. Any kind but a signal takes the whole file."""
    try:
        choice = read_track(file, modality).choice if modality.kind == "signal" else None
    except DataError:
        return ()
    return choice.channels if choice else (0,)


def _is_prefixed(file: Path, name: str, modality: Modality) -> bool:
    cells = _first_cells(file) if suffix_of(file.name) in _TABLES else ()
    prefixed = map(heading_key, with_prefix(name, modality).channels or ())
    return all(any(cell.startswith(key) for cell in cells) for key in prefixed)


def _first_cells(file: Path) -> set[str]:
    return {heading_key(cell) for row in first_rows(file) for cell in row}


def _columns_for(file: Path, modalities: Mapping[str, Modality]) -> dict[str, Modality]:
    kinds = kinds_of_file(file) - ({"vector"} if suffix_of(file.name) in _TABLES else set())
    return _by_column({name: own for name, own in modalities.items() if own.kind in kinds})


def _by_column(modalities: Mapping[str, Modality]) -> dict[str, Modality]:
    """A video and its sound share one."""
    return {modality.column or name: modality for name, modality in modalities.items()}

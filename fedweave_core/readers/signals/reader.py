"""All the recordings of one modality, read in the same way."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import nullcontext
from functools import cache
from pathlib import Path, PurePath
from typing import Any

from fedweave_core.errors import DataError
from fedweave_core.modality import Modality
from fedweave_core.progress import log, progress
from fedweave_core.readers.names import name_key
from fedweave_core.readers.signals import resolving
from fedweave_core.readers.signals.choice import Choice, MismatchError, choose
from fedweave_core.readers.signals.layout import Dialect
from fedweave_core.readers.signals.numbers import Numbers, as_numbers, read_numbers
from fedweave_core.readers.signals.recording import Recording, Track
from fedweave_core.readers.signals.remarks import warnings_about
from fedweave_core.samples import Unreadable
from fedweave_core.unreadable import attempt

_FILES_WORTH_A_BAR = 2000


class SignalReader:
    """`find` turns a cell into a path, and `where` names a row. A file is read once.

    Files of one layout are judged together, unless they are to be read `apart`.
    """

    def __init__(
        self, find: Callable[[str], Path], where: Callable[[int], str], *, apart: bool = False
    ) -> None:
        self._find, self._where, self._apart = find, where, apart
        self._read = cache(lambda path, dialect: attempt(read_numbers, path, dialect))
        self._warn = cache(lambda warning: log.warning("%s.", warning))

    def read(
        self,
        modality: Modality,
        values: Sequence[Any],
        *,
        learn: bool,
        labels: Sequence[str] | None = None,
        label_column: str | None = None,
    ) -> tuple[Modality, list[Track | Unreadable | None]]:
        """A track for each path or array, and the modality with what `learn` lets them decide.

        `labels`, one for each value, expose a column that holds the answer. `label_column`
        is known to, and never becomes a channel.
        """
        given = modality
        modality, loaded = self._load(modality, values, learn)
        classes: dict[Numbers, set[str]] = {f: set() for f in loaded if isinstance(f, Numbers)}
        for file, label in zip(loaded, labels or (), strict=False):
            if isinstance(file, Numbers):
                classes[file].add(name_key(str(label)))
        modality, recordings = _recordings(modality, classes, learn, label_column, self._apart)
        tracks: dict[Any, Track | Unreadable] = {
            file: attempt(own.track, modality) if isinstance(own, Recording) else own
            for file, own in recordings.items()
        }
        for warning in warnings_about(list(tracks.values()), given):
            self._warn(warning)
        return modality, [tracks.get(file, file) for file in loaded]

    def _load(
        self, modality: Modality, values: Sequence[Any], learn: bool
    ) -> tuple[Modality, list[Any]]:
        def load(row: int, value: Any) -> Numbers | Unreadable:
            if isinstance(value, str | PurePath):
                return self._read(self._find(str(value)), dialect)
            return as_numbers(self._where(row), value)

        dialect, loaded = Dialect.of(modality), []
        count = sum(value is not None for value in values)
        bar = progress("Reading signals", count)
        with bar if count > _FILES_WORTH_A_BAR else nullcontext(lambda _: None) as advance:
            for row, value in enumerate(values):
                loaded.append(None if value is None else attempt(load, row, value))
                advance(value is not None)
        if learn:
            files = {row: file for row, file in enumerate(loaded) if isinstance(file, Numbers)}
            modality = resolving.resolve_locale(modality, list(files.values()))
            dialect = Dialect.of(modality)
            for row, file in files.items():
                if any(getattr(modality, key) for key in file.layout.findings.open):
                    loaded[row] = attempt(load, row, values[row])
        return modality, loaded


def read_track(path: Path, modality: Modality) -> Track:
    """One file, for a model's modality. Raises DataError."""
    numbers = read_numbers(path, Dialect.of(modality))
    return recording_of(numbers, modality).track(modality)


def recording_of(
    numbers: Numbers, modality: Modality, label_column: str | None = None
) -> Recording:
    """A file by itself. Raises DataError."""
    try:
        choice = choose([numbers], modality, learn=False, label_column=label_column)
    except MismatchError as error:
        raise DataError(f"{numbers.source}: {error}") from None
    return Recording(numbers, choice, modality)


def _recordings(
    modality: Modality,
    classes: Mapping[Numbers, Collection[str]],
    learn: bool,
    label_column: str | None,
    apart: bool,
) -> tuple[Modality, dict[Numbers, Recording | Unreadable]]:
    layouts: dict[object, list[Numbers]] = defaultdict(list)
    for file in classes:
        layouts[file if apart else file.columns].append(file)

    def choose_for(files: list[Numbers], own: Modality) -> Choice | Unreadable:
        labels, as_typed = [classes[file] for file in files], learn and own is given
        return attempt(
            lambda: choose(files, own, learn=as_typed, labels=labels, label_column=label_column)
        )

    given = modality
    choices = [(choose_for(files, modality), files) for files in layouts.values()]
    if learn and not modality.channels:
        choices = [
            (resolving.without_blank_columns(own, files, modality), files)
            if isinstance(own, Choice)
            else (own, files)
            for own, files in choices
        ]
        if found := [(own, files) for own, files in choices if isinstance(own, Choice)]:
            modality = resolving.resolve_channels(modality, found)
            choices = [
                (own if _has(own, modality) else choose_for(files, modality), files)
                for own, files in choices
            ]
    recordings: dict[Numbers, Recording | Unreadable] = {
        file: Recording(file, own, given)
        if isinstance(own, Choice)
        else Unreadable(f"{file.source}: {own.reason}")
        for own, files in choices
        for file in files
    }
    if learn and (good := [own for own in recordings.values() if isinstance(own, Recording)]):
        modality = resolving.resolve_reading(modality, good)
    return modality, recordings


def _has(choice: Choice | Unreadable, modality: Modality) -> bool:
    return isinstance(choice, Choice) and list(choice.names) == modality.channels

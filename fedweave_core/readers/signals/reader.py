"""All the recordings of one modality, read in the same way."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cache
from pathlib import Path, PurePath
from typing import Any

from fedweave_core.modality import Modality
from fedweave_core.progress import progress
from fedweave_core.readers.signals.numbers import as_numbers, read_numbers
from fedweave_core.readers.signals.recording import Recording, Track, resolve
from fedweave_core.samples import Unreadable
from fedweave_core.unreadable import attempt

_FILES_WORTH_A_BAR = 2000


class SignalReader:
    """`find` turns a cell into a path, and `where` names a row. A file is read once."""

    def __init__(self, find: Callable[[str], Path], where: Callable[[int], str]) -> None:
        self._find, self._where = find, where
        self._recording = cache(lambda path: attempt(lambda: Recording(read_numbers(path))))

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

        def load(row: int, value: Any) -> Recording | Unreadable:
            advance(1)
            if isinstance(value, str | PurePath):
                return self._recording(self._find(str(value)))
            return Recording(as_numbers(self._where(row), value))

        count = sum(value is not None for value in values)
        bar = progress("Reading signals", count)
        with bar if count > _FILES_WORTH_A_BAR else nullcontext(lambda _: None) as advance:
            loaded: list[Any] = [
                None if value is None else attempt(load, row, value)
                for row, value in enumerate(values)
            ]
        recordings = list(dict.fromkeys(r for r in loaded if isinstance(r, Recording)))
        if learn:
            modality = resolve(modality, recordings)
        tracks = {recording: attempt(recording.track, modality) for recording in recordings}
        return modality, [tracks.get(recording, recording) for recording in loaded]

"""The rounds of a run in another process, from the lines that it adds to its folder."""

import json
from pathlib import Path

from fedweave_core.stored.run_layout import FOLDS, METRICS
from server_app.run_folder import OnRound


class RoundFeed:
    """Passes on each round that ends from now on, once."""

    def __init__(self, folder: Path, on_round: OnRound) -> None:
        self._folder, self._on_round = folder, on_round
        self._passed = {path: len(_whole_lines(path)) for path in self._files()}

    def catch_up(self) -> None:
        for path, fold in self._files().items():
            for line in _whole_lines(path)[self._passed.setdefault(path, 0) :]:
                self._passed[path] += 1
                self._on_round(json.loads(line) | fold)

    def _files(self) -> dict[Path, dict[str, int]]:
        folds = sorted(int(path.parent.name) for path in self._folder.glob(f"{FOLDS}/*/{METRICS}"))
        own = {self._folder / FOLDS / str(fold) / METRICS: {"fold": fold} for fold in folds}
        return {self._folder / METRICS: {}} | own


def _whole_lines(path: Path) -> list[bytes]:
    return path.read_bytes().split(b"\n")[:-1] if path.exists() else []

"""A run is a folder. One run at a time holds it, and none overwrites another's."""

import itertools
import json
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

import filelock
import yaml

from fedweave_core.errors import RunError
from fedweave_core.experiment import read_yaml
from fedweave_core.paths import write_atomically
from fedweave_core.protocol.split_choice import SplitChoice
from fedweave_core.settings import Settings
from fedweave_core.stored.model_file import DamagedFileError
from fedweave_core.stored.run_layout import CHECKPOINTS, LOCK, METRICS, SETTINGS, SPLIT
from server_app.checkpoints import Checkpoints

OnRound = Callable[[dict[str, Any]], object]  # takes a line of the metrics


def changeable(settings: Settings) -> set[str]:
    """The settings that may differ on resuming. A privacy budget is spread over fixed rounds."""
    rounds = set() if settings.privacy_epsilon else {"rounds"}
    return rounds | {"min-nodes", "join-timeout", "round-timeout", "quorum", "refresh-hours"}


def is_finished(summary: Mapping[str, Any] | None, settings: Settings) -> bool:
    """Whether a run with this summary has had all the rounds that the settings ask for."""
    return bool(summary and (settings.rounds is None or rounds_spent(summary) >= settings.rounds))


def rounds_spent(summary: Mapping[str, Any]) -> int:
    """Those that were trained, and those that too few devices could train."""
    return summary["rounds"] + summary.get("forgone_rounds", 0)


def fresh_folder() -> Path:
    """Create `runs/<time>` under the working directory."""
    stem = f"{datetime.now():%Y%m%d-%H%M%S}"
    for number in itertools.count(1):
        folder = Path("runs", stem if number == 1 else f"{stem}-{number}").resolve()
        try:
            folder.mkdir(parents=True)
        except FileExistsError:
            continue
        break
    return folder


class RunFolder:
    """The files of the run in progress."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoints = Checkpoints(path / CHECKPOINTS)
        self._unwritten: list[str] = []
        self._metrics_size = 0

    def read_json(self, name: str) -> Any:
        """The file's content, or None if there is none."""
        path = self.path / name
        try:
            return json.loads(path.read_bytes()) if path.exists() else None
        except ValueError as error:
            raise DamagedFileError(f"{path} is damaged: {error}") from error

    def write_json(self, name: str, content: Any) -> None:
        write_atomically(self.path / name, (json.dumps(content, indent=1) + "\n").encode())

    def as_begun(self, settings: Settings) -> Settings:
        """`settings` with the run's own versions. Another split would test on rows that trained."""
        versions = stored_settings(self.path).model_dump(
            include={"split_version", "privacy_version"}
        )
        return settings.model_copy(update=versions)

    def read_split(self) -> SplitChoice | None:
        """What the fleet holds out, if that has been chosen."""
        try:
            stored = self.read_json(SPLIT)
            return None if stored is None else SplitChoice.model_validate(stored)
        except (ValueError, DamagedFileError):
            raise RunError(
                f"{self.path / SPLIT} is damaged. Restore it from a backup. Or delete it, if no "
                "device and no row has been added since the run began."
            ) from None

    def keep_split(self, choice: SplitChoice) -> None:
        self.checkpoints.folder.mkdir(exist_ok=True)
        self.write_json(SPLIT, choice.model_dump(mode="json"))

    def rewind_metrics(self, rounds: int) -> None:
        """Keep the lines of the first `rounds` rounds. The rest will be written again."""
        path = self.path / METRICS
        lines = path.read_bytes().splitlines(keepends=True)[:rounds] if path.exists() else []
        self._metrics_size = sum(len(line) for line in lines if line.endswith(b"\n"))

    def add_metrics(self, record: dict[str, Any]) -> None:
        self._unwritten.append(json.dumps(record) + "\n")

    def flush_metrics(self) -> None:
        """Append the new lines. After a full disk, the next call writes them whole."""
        text = "".join(self._unwritten).encode()
        with (self.path / METRICS).open("ab") as file:
            file.truncate(self._metrics_size)
            file.write(text)
        self._metrics_size += len(text)
        self._unwritten.clear()


@contextmanager
def claim(path: Path, settings: Settings, *, resume: bool) -> Iterator[RunFolder]:
    """Hold the folder. If a new run fails before it stores anything, the folder is left empty."""
    existed = path.exists()
    if existed and not path.is_dir():
        raise RunError(f"{path} is a file. Choose another --out.")
    path.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(path / LOCK, blocking=False)
    _is_new(path, resume)  # before the lock file lands in someone else's folder
    try:
        lock.acquire()
    except filelock.Timeout:
        raise RunError(f"Another run is writing to {path}. Choose another --out.") from None
    try:
        new, folder = _is_new(path, resume), RunFolder(path)
        stored = None if new else stored_settings(path)
        if stored:
            settings = folder.as_begun(settings)
            _check_same_run(stored, settings, folder)
        if stored != settings:
            text = yaml.safe_dump(settings.plain(), sort_keys=False, allow_unicode=True)
            write_atomically(path / SETTINGS, text.encode())
        try:
            yield folder
        except BaseException:
            if new and not any(folder.checkpoints.folder.glob("[!.]*")):
                (path / SETTINGS).unlink()
                if not existed:
                    shutil.rmtree(path)
            raise
    finally:
        lock.release()


def stored_settings(path: Path) -> Settings:
    """The settings of the run in the folder. Those that name no version have the first."""
    first = {"split-version": 1, "privacy-version": 1}
    return Settings.parse(first | read_yaml(path / SETTINGS), str(path / SETTINGS))


def resumed_settings(path: Path, settings: Settings) -> Settings:
    """The settings that the folder's run began with, and from `settings` those that may change."""
    stored, now = stored_settings(path), settings.plain()
    return Settings.parse(stored.plain() | {key: now.get(key) for key in changeable(stored)})


def _is_new(path: Path, resume: bool) -> bool:
    names = {entry.name for entry in path.iterdir() if not entry.name.endswith(".partial")}
    if not names - {LOCK}:
        return True
    if SETTINGS not in names:
        raise RunError(f"{path} holds other files. Choose an empty or new folder for --out.")
    if not resume:
        raise RunError(f"{path} already holds a run. Add --resume, or choose another --out.")
    return False


def _check_same_run(stored: Settings, settings: Settings, folder: RunFolder) -> None:
    old, new = stored.plain(), settings.plain()
    for values, own in ((old, stored), (new, settings)):
        values["rounds"] = own.most_rounds
        values["completion"].pop("service", None)
    free = changeable(stored)
    changed = [key for key in old | new if key not in free and old.get(key) != new.get(key)]
    if changed:
        changes = "; ".join(f"{key} was {old.get(key)}, is now {new.get(key)}" for key in changed)
        raise RunError(
            f"{folder.path} holds a run with other settings: {changes}. "
            "Resume with the same settings, or choose another --out."
        )
    newest = next(iter(folder.checkpoints.paths()), None)
    if newest and (done := int(newest.stem.removeprefix("round-"))) > settings.most_rounds:
        raise RunError(f"{folder.path} has {done} rounds already. Set `rounds` to {done} or more.")

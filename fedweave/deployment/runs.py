"""A fleet's runs, read from their folders."""

from pathlib import Path
from typing import Any

from fedweave_core.stored.model_file import DamagedFileError
from fedweave_core.stored.run_layout import DELIVERED, SUMMARY
from server_app.run_folder import RunFolder
from server_app.sums.disclosures import Disclosures

RUNS = Path("runs")
CURRENT_RUN = RUNS / "current"


def read_if_sound(run: Path, name: str) -> Any:
    """None for a damaged JSON file too, which must not stop a rollback or the status."""
    try:
        return RunFolder(run).read_json(name)
    except DamagedFileError:
        return None


def delivered(run: Path) -> set[str]:
    """The devices that hold a run's final model."""
    return set(read_if_sound(run, DELIVERED) or [])


def finished_rounds(run: Path) -> int:
    """The round of a run's newest checkpoint."""
    paths = RunFolder(run).checkpoints.paths()
    return int(paths[0].stem.removeprefix("round-")) if paths else 0


def has_begun(run: Path) -> bool:
    """Whether it has settled on its devices."""
    return any(RunFolder(run).checkpoints.folder.glob("*.safetensors"))


def read_summary(run: Path) -> dict[str, Any]:
    """A run's summary, which is empty until it has finished."""
    return read_if_sound(run, SUMMARY) or {}


def contributors(run: Path) -> set[str]:
    """The devices that may be in a run's totals or model."""
    checkpoints = RunFolder(run).checkpoints
    names = {device["name"] for device in read_summary(run).get("devices", [])}
    if checkpoints.disclosures.exists():
        return names | Disclosures(checkpoints.disclosures).devices
    statistics = checkpoints.load_statistics()
    return names | (statistics.summed if statistics else set())


def point_at(link: Path, target: str) -> None:
    """Set a symbolic link in one step. "" takes it away."""
    if not target:
        link.unlink(missing_ok=True)
    elif not link.is_symlink() or link.readlink() != Path(target):
        link.parent.mkdir(exist_ok=True)
        (draft := link.with_name(f".{link.name}")).unlink(missing_ok=True)
        draft.symlink_to(target)
        draft.replace(link)

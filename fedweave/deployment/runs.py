"""How far a fleet's run has come, read from its folder."""

from pathlib import Path
from typing import Any

from fedweave_core.stored.run_layout import DELIVERED, SUMMARY
from server_app.run_folder import RunFolder

CURRENT_RUN = Path("runs/current")


def delivered(run: Path) -> set[str]:
    """The devices that hold a run's final model."""
    return set(RunFolder(run).read_json(DELIVERED) or [])


def forget_delivery(run: Path, name: str) -> None:
    """Let a new board that takes over this name get the model too."""
    if name in (holders := delivered(run)):
        RunFolder(run).write_json(DELIVERED, sorted(holders - {name}))


def finished_rounds(run: Path) -> int:
    """The round of a run's newest checkpoint."""
    paths = RunFolder(run).checkpoints.paths()
    return int(paths[0].stem.removeprefix("round-")) if paths else 0


def read_summary(run: Path) -> dict[str, Any]:
    """A run's summary, which is empty until it has finished."""
    return RunFolder(run).read_json(SUMMARY) or {}

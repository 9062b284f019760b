"""The state of a run between rounds, on disk."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from fedweave_core.errors import RunError
from fedweave_core.metrics import Score
from fedweave_core.paths import write_atomically
from fedweave_core.progress import log
from fedweave_core.protocol.model_spec import ModelSpec
from fedweave_core.protocol.moments import Plan, mean_and_scale
from fedweave_core.protocol.packet import Packet, prefixed
from fedweave_core.protocol.start import ADDED, Start
from fedweave_core.stored.model_file import (
    DamagedFileError,
    StoredModel,
    encode_stored,
    read_stored,
)
from models.linear_start import Scaling
from server_app.privacy.stored_runs import Budget
from server_app.selection import UNSCORED, Candidate
from server_app.start.statistics import Statistics

KEPT = 2


class Notes(BaseModel):
    """Facts about the run so far, for the summary."""

    data: tuple[int, float]  # a digest of a simulation's samples
    privacy: Budget | None
    start_val_macro_f1: float | None = None
    left_out: list[str] = []  # classes
    sums_in_start: int = 1  # how many of the stored totals the start was solved from
    network_alone: bool = False  # or else it learns what the start leaves over
    idle_validations: int = 0  # since the last gain
    traffic: dict[str, tuple[int, int, int]] = {}
    msa_weights: dict[str, dict[str, float]] = {}  # what each model took from each modality set


@dataclass
class Progress:
    """Everything that one round hands to the next."""

    round: int
    model: StoredModel
    strategy: dict[str, np.ndarray]
    best: Candidate | None
    record: dict[str, Any]  # this round's metrics; its validation arrives with the next round
    notes: Notes
    average: dict[str, np.ndarray] = field(default_factory=dict)  # of a lone network's last rounds


class Checkpoints:
    """Writes atomically, keeps the newest two, and reads the newest that is whole."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.disclosures = folder, folder / "disclosures.json"

    def paths(self) -> list[Path]:
        """Newest first."""
        return sorted(self.folder.glob("round-*.safetensors"), reverse=True)

    def save(self, progress: Progress) -> None:
        model = progress.model.to_packet()
        header = {
            "round": progress.round,
            "record": progress.record,
            "notes": progress.notes.model_dump(),
            "model": model.header,
        }
        arrays = prefixed("model", model.arrays) | prefixed("strategy", progress.strategy)
        arrays |= prefixed("average", progress.average)
        if progress.best:
            best = progress.best.model.to_packet()
            header["best"] = [progress.best.round, best.header, {"": progress.best.score}]
            header["blend"] = progress.best.blend
            arrays |= prefixed("best", best.arrays)
        path = self._write(f"round-{progress.round:07}", Packet(header, arrays))
        # A newer file than this one is damaged, or the run would have resumed from it.
        older = [other for other in self.paths() if other < path]
        for stale in set(self.paths()) - {path, *older[: KEPT - 1]}:
            stale.unlink()

    def load(self) -> Progress | None:
        for path in self.paths():
            try:
                return _decode(read_stored(path))
            except DamagedFileError as error:
                log.warning("%s. Trying the checkpoint before it.", error)
        if self.paths():
            raise RunError(
                f"Every checkpoint in {self.folder} is damaged. Restore one from a backup, or "
                "delete them to start again from round 1."
            )
        return None

    def save_statistics(self, statistics: Statistics) -> None:
        """Keep a real fleet's totals: summing the same nodes again could expose one of them."""
        plans = [plan.model_dump(mode="json") for plan, _ in statistics.sums]
        vectors = {str(index): vector for index, (_, vector) in enumerate(statistics.sums)}
        header = {
            "blueprint": statistics.spec.model_dump(mode="json"),
            "plans": plans,
            "summed": sorted(statistics.summed),
            "left_out": statistics.left_out,
        }
        scaling = prefixed("scaling", statistics.scaling._asdict())
        self._write("statistics", Packet(header, vectors | scaling))

    def load_statistics(self) -> Statistics | None:
        """None if nothing was summed."""
        path = self.folder / "statistics.safetensors"
        if not path.exists():
            return None
        try:
            stored = read_stored(path)
        except DamagedFileError as error:
            if not self.paths():
                raise RunError(f"{error}. Delete it to sum the devices again.") from error
            log.warning("%s. The run goes on without further sums.", error)
            return None
        plans = [Plan.model_validate(plan) for plan in stored.header["plans"]]
        sums = [(plan, stored.arrays[str(index)]) for index, plan in enumerate(plans)]
        if not sums:
            return None
        spec, scaling = (
            ModelSpec.model_validate(stored.header["blueprint"]),
            stored.under("scaling"),
        )
        return Statistics(
            spec,
            Scaling(**scaling) if scaling else _scaling_from_totals(sums, spec),
            stored.header.get("left_out", []),
            sums,
            set(stored.header["summed"]),
        )

    def save_trial_start(self, start: Start) -> None:
        """Keep the start that has not seen the validation samples. Rounds are judged with it."""
        self._write("trial-start", Packet({}, dict(start)))

    def load_trial_start(self) -> Start | None:
        stored = self.load_part("trial-start")
        return Start.model_validate(stored.arrays) if stored else None

    def save_part(self, stem: str, content: Packet) -> None:
        self._write(stem, content)

    def load_part(self, stem: str) -> Packet | None:
        """What cannot be made again."""
        path = self.folder / f"{stem}.safetensors"
        try:
            return read_stored(path) if path.exists() else None
        except DamagedFileError as error:
            raise RunError(f"{error}. Restore it from a backup, or start a new run.") from error

    def _write(self, stem: str, content: Packet) -> Path:
        self.folder.mkdir(exist_ok=True)
        for leftover in self.folder.glob(".*.partial"):
            leftover.unlink()
        path = self.folder / f"{stem}.safetensors"
        write_atomically(path, encode_stored(content))
        return path


def _scaling_from_totals(sums: list[tuple[Plan, np.ndarray]], spec: ModelSpec) -> Scaling:
    """For a file that holds no scaling, as those of release 0.1.0 do not."""
    counts, totals, squares = np.zeros((3, spec.features))
    for part, moments in (entry for plan, vector in sums for entry in plan.read(vector)):
        if part.order != "means":
            counts[part.indices] += moments.counts.sum()
            totals[part.indices] += moments.sums.sum(0)
            squares[part.indices] += moments.squares
    scaling = Scaling.without_data(spec)
    for name, own in spec.columns.items():
        if counts[own].min() > 1:
            measured = mean_and_scale(counts[own], totals[own], squares[own])
            scaling = scaling.standardising(spec, name, *measured)
    return scaling


def _decode(stored: Packet) -> Progress:
    header, best = stored.header, None
    if "best" in header:
        number, model, validation = header["best"]
        # Scores by device are not kept: the best model is validated again beside each challenger.
        scores = Score(*validation[""]) if "" in validation else UNSCORED
        best = Candidate(
            number,
            StoredModel.from_packet(Packet(model, stored.under("best"))),
            scores,
            tuple(header.get("blend", ADDED)),
        )
    return Progress(
        round=header["round"],
        model=StoredModel.from_packet(Packet(header["model"], stored.under("model"))),
        strategy=stored.under("strategy"),
        best=best,
        record=header["record"],
        notes=Notes.model_validate(header["notes"]),
        average=stored.under("average"),
    )

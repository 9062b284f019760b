"""A candidate beside the fleet's current model, on the devices' present data."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from fedweave_core.errors import RunError
from fedweave_core.protocol.messages.compare import Compare, Compared, Entrant, Result
from fedweave_core.stored.model_file import StoredModel, file_hash
from fedweave_core.stored.run_layout import COMPARISON, MODEL_FILE
from server_app.nodes.requests import Requests
from server_app.run_folder import RunFolder
from server_app.upkeep.errands import Made


class Comparison(BaseModel):
    """The content of a run's `comparison.json`."""

    current_sha256: str
    candidate_sha256: str
    devices: list[Compared]

    def pooled(self, model: Literal["current", "candidate"]) -> Result:
        """The devices' scores, each weighted by its samples."""
        results: list[Result] = [getattr(device, model) for device in self.devices]
        samples = sum(own.samples for own in results)
        return Result(
            samples=samples,
            accuracy=sum(own.samples * own.accuracy for own in results) / max(samples, 1),
            macro_f1=sum(own.samples * own.macro_f1 for own in results) / max(samples, 1),
        )


def compare(requests: Requests, current: Made, candidate: Made) -> None:
    """It takes one round trip."""
    request = Compare(current=_entrant(current), candidate=_entrant(candidate))
    nodes = requests.idle_nodes()
    replies = requests.ask(dict.fromkeys(nodes, request), quorum=1)
    if not replies or len(replies) < requests.settings.quorum * len(nodes):
        raise RunError("Too few devices compared the new model with the current one.")
    comparison = Comparison(
        current_sha256=file_hash(current.folder / MODEL_FILE),
        candidate_sha256=file_hash(candidate.folder / MODEL_FILE),
        devices=sorted(replies.values(), key=lambda device: device.name),
    )
    RunFolder(candidate.folder).write_json(COMPARISON, comparison.model_dump())


def read_comparison(run: Path, current_sha256: str) -> Comparison | None:
    """None unless it is of the run's present model, and of that current one."""
    try:
        comparison = Comparison.model_validate_json((run / COMPARISON).read_bytes())
    except (FileNotFoundError, ValueError):  # the devices can compare again
        return None
    hashes = (current_sha256, file_hash(run / MODEL_FILE))
    return (
        comparison if (comparison.current_sha256, comparison.candidate_sha256) == hashes else None
    )


def _entrant(made: Made) -> Entrant:
    model = StoredModel.read(made.folder)
    return Entrant(origin=made.origin(model), start=model.start, models=model.models)

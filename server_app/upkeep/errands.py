"""The supervisor's errands. It shares the ServerApp's disk, where each leaves its result."""

import json
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from fedweave_core.protocol.lineage import Lineage, Origin
from fedweave_core.protocol.record import Record
from fedweave_core.stored.model_file import StoredModel
from server_app.run_folder import RunFolder, stored_settings


class Made(Record):
    """A folder with a model, and the run that made it."""

    folder: Path
    run: str

    def origin(self, model: StoredModel) -> Origin:
        settings, split = stored_settings(self.folder).plain(), RunFolder(self.folder).read_split()
        return Origin(run=self.run, settings=json.dumps(settings), split=split, spec=model.spec)


class TrainCandidate(Record):
    """Finish a run, and compare its model with the current one. Devices do not get it."""

    kind: Literal["train"] = "train"
    lineage: Lineage
    current: Made | None  # without one, devices do get the run's start


class Visit(Record):
    """Bring some devices to the current model, and hear what they say."""

    kind: Literal["visit"] = "visit"
    names: dict[int, str]  # of the nodes to visit
    current: Made
    newest: Made  # since which changes are counted
    runs: list[str]  # whose notes the devices still need
    models: list[str] | None  # the SHA-256 of those that they may keep; None for all
    reports: Path


Errand = TrainCandidate | Visit


def read_errand(text: str) -> Errand:
    return TypeAdapter(Annotated[Errand, Field(discriminator="kind")]).validate_json(text)

"""What each device last said of itself."""

from collections.abc import Mapping
from datetime import datetime
from pathlib import Path

from filelock import FileLock
from pydantic import BaseModel, TypeAdapter

from fedweave_core.paths import write_atomically
from fedweave_core.protocol.messages.changes import Changes
from fedweave_core.protocol.privacy.spending import Spending


class Report(BaseModel):
    """A device that does not answer keeps its last report, and gains a problem."""

    time: datetime | None = None  # of its last answer
    sha256: str | None = None  # of its model; "" if it has none, None if it has never said
    personalised: bool = False
    light: bool = False
    changes: Changes | None = None
    changes_since: str = ""  # the name of a run
    privacy: Spending | None = None
    problem: str = ""


_BY_NAME = TypeAdapter(dict[str, Report])


def read_reports(path: Path) -> dict[str, Report]:
    """A damaged file counts as none, since the devices will say it all again."""
    try:
        return _BY_NAME.validate_json(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return {}


def update_reports(path: Path, reports: Mapping[str, Report | None]) -> None:
    """None takes a device's report away."""
    path.parent.mkdir(exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        merged = {name: own for name, own in {**read_reports(path), **reports}.items() if own}
        write_atomically(path, _BY_NAME.dump_json(merged, indent=1))

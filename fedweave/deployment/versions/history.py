"""The content of a fleet's `versions/history.json`."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from fedweave.deployment.record import FleetError
from fedweave_core.protocol.messages.compare import Result


class Contest(BaseModel):
    """A version beside the one that was current then, on rows that neither had learned from."""

    against: int
    current: Result
    candidate: Result
    rows: int  # of the manifests; a recording's windows go right or wrong together
    devices: int = 0  # that scored both
    harmed: list[str] = []  # those on which the candidate is far worse


class Version(BaseModel):
    """A model that the fleet has made. Its files are in `versions/<number>/`."""

    number: int
    sha256: str
    time: datetime
    run: str
    cause: str
    contributors: list[str]  # all that may be in it
    missed: list[str] = []  # devices that were online, and that its start has not learned from
    classes: list[str]
    sensors: list[str]
    left_out_classes: list[str]
    test_samples: int
    accuracy: float | None
    macro_f1: float | None
    contest: Contest | None = None
    held_back: str = ""  # why, for as long as it has never been current

    @property
    def teachers(self) -> set[str]:
        return set(self.contributors) - set(self.missed)


class PlannedRun(BaseModel):
    """The newest run, which may not have begun."""

    name: str
    time: datetime
    cause: str
    patience: float | None  # seconds that it waits for absent devices; None for ever
    repeats: bool  # whether an earlier run has summed the devices
    recorded_rounds: int | None = None  # of the version that it has become


class History(BaseModel):
    """All that the operator and the supervisor have decided."""

    format_version: Literal[1] = 1
    revision: int = 0  # grows whenever devices must be visited anew
    versions: list[Version] = []  # oldest first
    last_number: int = 0  # numbers are never used twice
    current_number: int | None = None
    trail: list[int] = []  # the versions that led to the current one, without any that was undone
    rolled_back: bool = False  # so nothing replaces the current version until the operator says
    refresh_asked: str = ""  # the cause
    refreshed: datetime | None = None
    experiment: str = ""  # the name and digest of the newest run's settings
    run: PlannedRun | None = None
    runs_planned: int = 0
    own_runs: list[str] = []  # the run folders that may be pruned, oldest first
    forgetting: list[str] = []  # devices whose runs are not all deleted yet
    has_forgotten: bool = False

    @property
    def current(self) -> Version | None:
        return next((v for v in self.versions if v.number == self.current_number), None)

    def version(self, number: int) -> Version:
        for version in self.versions:
            if version.number == number:
                return version
        kept = ", ".join(str(version.number) for version in self.versions) or "none yet"
        raise FleetError(f"There is no version {number}. The fleet has: {kept}.")

    def with_hash(self, sha256: str | None) -> Version | None:
        """Equal runs make equal models, so the current version comes first."""
        candidates = filter(None, [self.current, *reversed(self.versions)])
        return next((version for version in candidates if version.sha256 == sha256), None)

    @property
    def previous(self) -> Version | None:
        """The last kept one that the devices had, and were not taken back from."""
        kept = {version.number: version for version in self.versions}
        return next((kept[number] for number in reversed(self.trail) if number in kept), None)

    def make_current(self, version: Version | None) -> None:
        kept = {own.number for own in self.versions}
        trail = [n for n in (*self.trail, self.current_number or 0) if n in kept]
        if version and version.number in trail:
            del trail[trail.index(version.number) :]
        self.trail = trail
        self.current_number = version.number if version else None
        self.revision += 1
        if version:
            version.held_back = ""

"""One round: validate the round's models, and train. The server gets weighted sums of changes."""

from collections.abc import Iterable

import numpy as np

from fedweave_core.protocol.messages.base import Contribution, SumRequest
from fedweave_core.protocol.record import NdArray, Record
from fedweave_core.protocol.secure_sum.ring import Slot
from fedweave_core.protocol.start import Blend, Start

LOSS = Slot(name="loss", length=2, bound=2.0**48)  # samples, and their summed loss
MAX_LOSS = 1e6
# For each validated model: samples; their sums of hits and own macro-F1; the hits of it and of the
# start when each sample keeps one modality; half the Brier score; and the summed squares of the
# hits that it gains over the start, by group and class.
HITS = "hits"
HIT_FIELDS = 7
TALLIES = "tallies"  # for each, a tally by class
HARM = "harm"  # for each, how many light devices would lose a class to it
MAX_SQUARE = 1 / 64  # of one weight's change; a wider range would round small ones away


class Team(Record):
    """Devices whose changes to one section of the weights are added up."""

    name: str
    section: tuple[int, int]
    shares: dict[str, float]  # of each device; they add up to one

    @property
    def where(self) -> slice:
        return slice(*self.section)

    @property
    def squares(self) -> Slot:
        """The squared changes, which tell how far the devices agree."""
        length = self.section[1] - self.section[0]
        return Slot(name=f"{self.name}/squares", length=length, bound=2 * MAX_SQUARE, bits=32)


class Train(SumRequest[Contribution]):
    """A device cuts its change to the length `limit` before it adds it to anything."""

    round: int
    start: Start
    models: dict[str, NdArray]  # flat weights by modality set
    average: dict[str, NdArray]  # of recent rounds; if not empty, validated instead of `models`
    blends: list[Blend]  # under each of which they are validated
    best: dict[str, NdArray]  # if not empty, validated on the same samples
    best_blend: Blend
    alone: bool  # whether the network learns the labels by itself, or what the start leaves over
    jobs: dict[str, str]  # each device that trains, and the model that it begins with
    teams: list[Team]
    frozen: list[str]  # modalities whose own weights stay as they are
    limit: float
    config: dict[str, float]  # from the strategy

    @property
    def validated(self) -> list[tuple[dict[str, np.ndarray], Blend]]:
        best = [(self.best, self.best_blend)] if self.best else []
        return [(self.average or self.models, blend) for blend in self.blends] + best

    def changes(self, team: Team) -> Slot:
        return Slot(name=team.name, length=team.squares.length, bound=self.limit * 1.001, bits=32)

    def validation_slots(self) -> tuple[Slot, Slot]:
        count, classes = len(self.validated), len(self.spec.classes)
        return (
            Slot(name=HITS, length=count * HIT_FIELDS, bound=2.0**36),
            Slot(name=TALLIES, length=count * 3 * classes, bound=2.0**32),
        )

    def harm_slot(self) -> Slot:
        return Slot(name=HARM, length=len(self.validated), bound=2.0**20)

    def lasting(self) -> Iterable[np.ndarray]:
        return (
            *dict(self.start).values(),
            *self.models.values(),
            *self.average.values(),
            *self.best.values(),
        )

    def check_total(self, name: str, total: np.ndarray) -> None:
        if any(team.name == name for team in self.teams):
            if np.linalg.norm(total) > self.limit * 1.001:
                raise ValueError("it is longer than clipped updates can be")
            return
        super().check_total(name, total)
        if (
            name == HITS
            and (total.reshape(-1, HIT_FIELDS)[:, :-1] > total[::HIT_FIELDS, None] + 1e-3).any()
        ):
            raise ValueError("it has more correct predictions than samples")
        if name == TALLIES:
            check_tallies(total.reshape(len(self.validated), 3, -1))


def check_tallies(tallies: np.ndarray) -> None:
    if (tallies[..., :1, :] > tallies[..., 1:, :] + 1e-3).any():
        raise ValueError("it has more correct predictions than samples")

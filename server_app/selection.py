"""Keep the round that validates best, and tell when further rounds are of no use."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from fedweave_core.metrics import Score
from fedweave_core.protocol.start import ADDED, Blend
from fedweave_core.stored.model_file import StoredModel

# Validations in a row without a gain, after which a run with `rounds` unset ends.
PATIENCE_WITH_THE_START = 10  # alone, or in a blend
PATIENCE = 20

FEWEST_MENDED = 4  # validation samples; fewer could all go one way by chance
SCATTERS = 1.5
CLEAR_LEAD = 0.05  # is enough, however few groups it rests on
MOST_LONE_LOSS = 0.03  # a model must still work when a sensor fails
LEAST_GAIN = 0.01  # of a blend's Brier score

UNSCORED = Score(0, 0.0, None)


@dataclass(frozen=True)
class Candidate:
    """The model after a round, and how it last validated."""

    round: int
    model: StoredModel
    score: Score = UNSCORED
    blend: Blend = ADDED

    @property
    def is_the_start(self) -> bool:
        return self.round == 0 and self.model.start.closed_form

    def start_only(self) -> "Candidate":
        return Candidate(0, self.model, blend=(1, 0))


class Validated(NamedTuple):
    """How a model did on the validation samples."""

    score: Score
    brier: float = 0.0
    scatter: float = 0.0  # the standard error of its gain in accuracy over the start
    lone_loss: float = 0.0  # of accuracy beside the start, when each sample keeps one modality


def better(
    best: Candidate, challenger: Candidate, new: Validated, old: Validated
) -> tuple[Candidate, bool]:
    """The winner, and whether it is a gain. `new` is the challenger's, and `old` the best's.

    Both were validated on the same samples just now, so an absent device tips nothing.
    """
    lead = _merit(new.score) - _merit(old.score)
    if challenger.blend != ADDED and new.lone_loss > MOST_LONE_LOSS:
        wins = gain = False
    elif best.is_the_start:
        # A recording's windows go right or wrong together, so one of them can fake a gain.
        wins = gain = lead > max(_margin(old.score), min(SCATTERS * new.scatter, CLEAR_LEAD))
    elif best.blend != ADDED:  # blends differ in few predictions, so those would choose by luck
        wins = gain = new.brier < old.brier * (1 - LEAST_GAIN)
    else:
        wins, gain = lead >= 0, lead > 0
    if wins:
        return replace(challenger, score=new.score), gain
    keeps_score = old.score.macro_f1 is None and best.score.macro_f1 is not None
    return best if keeps_score else replace(best, score=old.score), False


def is_hopeless(best: Candidate, idle_validations: int) -> bool:
    if not best.is_the_start and best.blend == ADDED:
        return idle_validations >= PATIENCE
    unbeatable = best.score.samples and _merit(best.score) + _margin(best.score) >= 1
    return bool(unbeatable) or idle_validations >= PATIENCE_WITH_THE_START


def _merit(score: Score) -> float:
    return score.accuracy if score.macro_f1 is None else score.macro_f1


def _margin(score: Score) -> float:
    """The luckiest of many rounds beats the start by chance, so ask for a standard error more."""
    merit = _merit(score)
    return max(math.sqrt(merit * (1 - merit) / score.samples), FEWEST_MENDED / score.samples)

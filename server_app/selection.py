"""Keep the round that validates best, and tell when further rounds are of no use."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from fedweave_core.metrics import Score
from fedweave_core.protocol.start import ADDED, Blend
from fedweave_core.stored.model_file import StoredModel

# Validations in a row without a gain, after which a run with `rounds` unset ends.
PATIENCE_WITH_THE_START = 10
PATIENCE_WITH_A_BLEND = 6
PATIENCE = 20

FEWEST_MENDED = 4  # validation samples; fewer could all go one way by chance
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


def better(
    best: Candidate, challenger: Candidate, scores: Sequence[Score], errors: Sequence[float]
) -> tuple[Candidate, bool]:
    """The winner, and whether it is a gain.

    `scores` and `errors` (Brier scores) are the challenger's and then the best's. Both were
    validated on the same samples just now, so an absent device tips nothing.
    """
    new, old = map(_merit, scores)
    if best.is_the_start:
        wins = gain = new > old + _margin(scores[1])
    elif best.blend != ADDED:  # blends differ in few predictions, so those would choose by luck
        wins = gain = errors[0] < errors[1] * (1 - LEAST_GAIN)
    else:
        wins, gain = new >= old, new > old
    if wins:
        return replace(challenger, score=scores[0]), gain
    keeps_score = scores[1].macro_f1 is None and best.score.macro_f1 is not None
    return best if keeps_score else replace(best, score=scores[1]), False


def is_hopeless(best: Candidate, idle_validations: int) -> bool:
    if not best.is_the_start and best.blend == ADDED:
        return idle_validations >= PATIENCE
    unbeatable = best.score.samples and _merit(best.score) + _margin(best.score) >= 1
    patience = PATIENCE_WITH_THE_START if best.is_the_start else PATIENCE_WITH_A_BLEND
    return bool(unbeatable) or idle_validations >= patience


def _merit(score: Score) -> float:
    return score.accuracy if score.macro_f1 is None else score.macro_f1


def _margin(score: Score) -> float:
    """The luckiest of many rounds beats the start by chance, so ask for a standard error more."""
    merit = _merit(score)
    return max(math.sqrt(merit * (1 - merit) / score.samples), FEWEST_MENDED / score.samples)

"""Keep the round that validates best, and tell when further rounds are of no use."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from fedweave_core.metrics import Score
from fedweave_core.stored.model_file import StoredModel

# Validations in a row without a gain, after which a run with `rounds` unset ends.
PATIENCE_WITH_THE_START = 10
PATIENCE = 20

UNSCORED = Score(0, 0.0, None)


@dataclass(frozen=True)
class Candidate:
    """The model after a round, and how it last validated."""

    round: int
    model: StoredModel
    score: Score = UNSCORED

    @property
    def is_the_start(self) -> bool:
        return self.round == 0 and self.model.start.closed_form


def better(
    best: Candidate, challenger: Candidate, scores: Sequence[Score]
) -> tuple[Candidate, bool]:
    """The winner, and whether it is a gain. `scores` are the challenger's and then the best's.

    Both were validated on the same samples just now, so an absent device tips nothing.
    """
    new, old = map(_merit, scores)
    needed = old + _margin(best, scores[1])
    if new > needed or (new == needed == old and not best.is_the_start):
        return replace(challenger, score=scores[0]), new > old
    keeps_score = scores[1].macro_f1 is None and best.score.macro_f1 is not None
    return best if keeps_score else replace(best, score=scores[1]), False


def is_hopeless(best: Candidate, idle_validations: int) -> bool:
    if not best.is_the_start:
        return idle_validations >= PATIENCE
    unbeatable = best.score.samples and _merit(best.score) + _margin(best, best.score) >= 1
    return bool(unbeatable) or idle_validations >= PATIENCE_WITH_THE_START


def _merit(score: Score) -> float:
    return score.accuracy if score.macro_f1 is None else score.macro_f1


def _margin(best: Candidate, score: Score) -> float:
    """The luckiest of many rounds beats the start by chance, so ask for a standard error more."""
    merit = _merit(score)
    return math.sqrt(merit * (1 - merit) / score.samples) if best.is_the_start else 0.0

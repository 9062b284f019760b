"""Keep the round that validates best."""

import math
from dataclasses import dataclass

from fedweave_core.metrics import Score, mean_score
from fedweave_core.stored.model_file import StoredModel
from server_app.influence import capped

# A score per real node, or one for a whole simulation.
Validation = dict[str, Score]


@dataclass(frozen=True)
class Candidate:
    """The model after a round, and how it validated."""

    round: int
    model: StoredModel
    validation: Validation


def overall(validation: Validation) -> Score:
    """The fleet's validation score. No node can outweigh the rest by its sample count."""
    counts = capped([score.samples for score in validation.values()])
    return mean_score(
        [s._replace(samples=n) for s, n in zip(validation.values(), counts, strict=True)]
    )


def better(best: Candidate | None, challenger: Candidate, *, closed_form: bool) -> Candidate:
    """Compare on the nodes that validated both, so that an absent node tips nothing."""
    if best is None or not overall(best.validation).samples:
        return challenger
    common = [name for name in challenger.validation if name in best.validation]
    if 2 * len(common) < max(len(best.validation), len(challenger.validation)):
        # A few nodes, as in an outage, do not speak for the fleet.
        return challenger if len(challenger.validation) >= len(best.validation) else best
    old, new = (overall({n: c.validation[n] for n in common}) for c in (best, challenger))
    if not old.samples:
        return challenger if overall(challenger.validation).samples else best
    if closed_form and best.round == 0:
        # The luckiest of many rounds beats the start by chance, so ask for a standard error more.
        margin = math.sqrt(old.macro_f1 * (1 - old.macro_f1) / old.samples)
        return challenger if new.macro_f1 > old.macro_f1 + margin else best
    return challenger if new.macro_f1 >= old.macro_f1 else best

"""Whether a network takes from a light device what only the start has learned."""

from collections.abc import Mapping, Sequence

import numpy as np

from client_app.learning.evaluation import Evaluator
from fedweave_core.metrics import tally
from fedweave_core.protocol.start import Blend

MOST_LOSS = 0.05  # of a class's F1
FEWEST_LOST = 2  # samples


def harmful(
    candidates: Sequence[tuple[Mapping[str, np.ndarray], Blend]], evaluator: Evaluator
) -> np.ndarray:
    """1 for each that is clearly behind the start in a class, and else 0.

    The training samples judge: no network has seen them, and a device may have no others.
    """
    classifier, samples = evaluator.classifier, evaluator.encoded("train")
    labels, start = evaluator.splits["train"].labels, classifier.start_logits(samples)
    distinct = {id(models): models for models, _ in candidates}
    networks = {key: classifier.network_logits(own, samples) for key, own in distinct.items()}
    tallies = [
        tally(labels, logits.argmax(1), start.shape[1])
        for logits in (start, *(a * start + b * networks[id(m)] for m, (a, b) in candidates))
    ]
    return np.array([loses_a_class(tallies[0], own) for own in tallies[1:]], float)


def loses_a_class(before: np.ndarray, after: np.ndarray) -> bool:
    """From two tallies of the same samples."""
    f1_before, f1_after = (2 * own[0] / np.maximum(own[1] + own[2], 1) for own in (before, after))
    return bool(((f1_before - f1_after > MOST_LOSS) & (before[0] - after[0] >= FEWEST_LOST)).any())

"""Scores as nodes report them, and how the server pools them."""

from collections.abc import Sequence

import numpy as np

from fedweave_core.metrics import Score, mean_score, score
from fedweave_core.protocol.declaration import MAX_SAMPLES
from fedweave_core.protocol.policy import Policy
from fedweave_core.protocol.record import checked_array


def reported(tallies: Sequence[np.ndarray], policy: Policy) -> np.ndarray:
    """Tallies add up exactly, but they show class counts. Without them, only scores travel."""
    if policy.shows_class_counts:
        return np.stack(tallies)
    return np.array([score(counts) for counts in tallies], float)


def check_scores(scores: np.ndarray | None, count: int, classes: int, policy: Policy) -> None:
    shape = (count, 3, classes) if policy.shows_class_counts else (count, 3)
    scores = checked_array(scores, "scores", shape, within=(0, MAX_SAMPLES))
    if not policy.shows_class_counts and (scores[:, 1:] > 1).any():
        raise ValueError("its scores are above 1")


def pooled_score(entries: Sequence[np.ndarray]) -> Score:
    """The fleet's score, from one reported entry of each node."""
    if entries and entries[0].ndim == 2:
        return score(np.sum(entries, axis=0))
    return mean_score([Score(*entry) for entry in entries])

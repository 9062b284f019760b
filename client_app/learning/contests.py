"""Try candidates for the start on validation samples."""

import numpy as np

from client_app.data.arrays import SampleArrays
from fedweave_core.metrics import score, tally
from fedweave_core.protocol.messages.trial import TEMPERATURES, Contest
from fedweave_core.protocol.model_spec import ModelSpec
from models.heads.ops import softmax


def contest_sums(
    contest: Contest,
    validation: SampleArrays,
    centred: np.ndarray,
    prior: np.ndarray,
    weights: np.ndarray,
    spec: ModelSpec,
) -> np.ndarray:
    """The vector that `Contest.verdict` reads. `centred` are the validation samples' features."""
    rows = validation.present[:, spec.places_of(contest.modalities)].all(1)
    labels, features = validation.labels[rows], centred[rows][:, contest.columns]
    opinions = np.tensordot(features, contest.weights, 1) + contest.biases
    candidates = (mix @ opinions for mix in contest.mixes)
    prior = np.zeros_like(prior) if contest.lone else prior
    # Rare classes count for more, by as much as the prior discounts them.
    weights = weights[rows] * np.exp(-prior[labels].astype(np.float64))
    if contest.by_macro_f1:
        sums = [tally(labels, (c + prior).argmax(1), len(prior), weights) for c in candidates]
        if contest.lone:
            sums = [np.array(len(labels) * (1 - (score(own).macro_f1 or 0))) for own in sums]
    else:
        tempered = (TEMPERATURES[:, None, None] * c.T + prior[:, None] for c in candidates)
        sums = [brier_scores(logits, labels) @ weights for logits in tempered]
    return np.concatenate([[weights.sum()], np.ravel(sums)])


def brier_scores(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The squared error of the probabilities. `logits` are variants by classes by samples."""
    with np.errstate(all="ignore"):
        errors = softmax(logits, axis=1)
    errors[:, labels, np.arange(len(labels))] -= 1
    return np.nan_to_num(np.einsum("tks,tks->ts", errors, errors), nan=2.0)

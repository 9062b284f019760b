"""Try the start's candidates on validation samples."""

import numpy as np
from scipy.special import softmax

from client_app.workbench import Workbench
from fedweave_core.metrics import tally
from fedweave_core.protocol.messages.trial import TEMPERATURES, Trial, Tried
from fedweave_core.protocol.scores import reported


def trial(request: Trial, bench: Workbench) -> Tried:
    validation, prior = bench.splits["val"], request.prior
    centred = validation.raw - request.centre
    tallies, errors, totals = [], [], []
    for contest in request.contests:
        rows = validation.present[:, bench.spec.places_of(contest.modalities)].all(1)
        labels, features = validation.labels[rows], centred[rows][:, contest.columns]
        logits = np.tensordot(features, contest.weights, 1) + contest.biases
        # Rare classes count for more, by as much as the prior discounts them.
        weights = np.exp(-prior[labels])
        totals.append(weights.sum())
        for candidate in logits.transpose(1, 0, 2):
            tallies.append(tally(labels, (candidate + prior).argmax(1), len(prior)))
            errors.append(brier_scores(candidate, prior, labels) @ weights / (totals[-1] or 1))
    return Tried(
        scores=reported(tallies, request.policy), errors=np.stack(errors), weights=np.array(totals)
    )


def brier_scores(logits: np.ndarray, prior: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The squared error of the class probabilities, temperatures by samples."""
    errors = softmax(TEMPERATURES[:, None, None] * logits.T + prior[:, None], axis=1)
    errors[:, labels, np.arange(len(labels))] -= 1
    return np.einsum("tks,tks->ts", errors, errors)

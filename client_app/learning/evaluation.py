"""Scores as a node reports them, and the trials that choose the closed-form start."""

from collections.abc import Sequence

import numpy as np
import torch

from client_app.data.arrays import Aligned
from fedweave_core.metrics import score, tally
from fedweave_core.protocol.model_spec import ModelSpec
from fedweave_core.protocol.packet import Packet
from fedweave_core.trials import TEMPERATURES


def report_scores(tallies: Sequence[np.ndarray], *, simulated: bool) -> dict[str, np.ndarray]:
    """Tallies add up exactly, but they show class counts, so a real device sends only scores."""
    if simulated:
        return {"tallies": np.stack(tallies)}
    return {"scores": np.array([score(counts) for counts in tallies], float)}


def try_candidates(
    request: Packet, validation: Aligned, spec: ModelSpec
) -> tuple[list[np.ndarray], dict[str, np.ndarray]]:
    """Per candidate, a tally and the Brier score at each temperature; per contest, its weight."""
    prior, centred = request.arrays["prior"], validation.raw - request.arrays["centre"]
    tallies, errors, totals = [], [], []
    for index, modalities in enumerate(request.header["sets"]):
        contest = request.under(str(index))
        rows = validation.present[:, [spec.modalities.index(m) for m in modalities]].all(1)
        labels, features = validation.labels[rows], centred[rows][:, contest["columns"]]
        logits = np.tensordot(features, contest["weights"], 1) + contest["biases"]
        # Rare classes count for more, by as much as the prior discounts them.
        weights = np.exp(-prior[labels])
        totals.append(weights.sum())
        for candidate in logits.transpose(1, 0, 2):
            tallies.append(tally(labels, (candidate + prior).argmax(1), len(prior)))
            errors.append(brier_scores(candidate, prior, labels) @ weights / (totals[-1] or 1))
    return tallies, {"errors": np.stack(errors), "weights": np.array(totals)}


def brier_scores(logits: np.ndarray, prior: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The squared error of the class probabilities, temperatures by samples."""
    tempered = torch.from_numpy(TEMPERATURES[:, None, None] * logits.T + prior[:, None])
    errors = tempered.softmax(1)
    errors[:, labels, np.arange(len(labels))] -= 1
    return errors.square().sum(1).numpy()

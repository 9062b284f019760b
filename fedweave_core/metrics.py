"""Scores from counts. Counts add up across nodes; they become a number last."""

from typing import NamedTuple

import numpy as np


class Score(NamedTuple):
    """Accuracy and macro-F1 in 0..1, and how many samples they rest on."""

    samples: float
    accuracy: float
    macro_f1: float | None  # None where counts by class would have shown a single device's


def confusion(
    labels: np.ndarray, predictions: np.ndarray, classes: int, weights: np.ndarray | None = None
) -> np.ndarray:
    """Counts with a row per true class and a column per predicted class."""
    cells = np.bincount(labels * classes + predictions, weights, classes * classes)
    return cells.reshape(classes, classes)


def tally(
    labels: np.ndarray, predictions: np.ndarray, classes: int, weights: np.ndarray | None = None
) -> np.ndarray:
    """Three counts per class: correct, predicted and true."""
    weights = np.ones(len(labels)) if weights is None else weights
    counted = (
        (labels, weights * (labels == predictions)),
        (predictions, weights),
        (labels, weights),
    )
    return np.stack([np.bincount(values, own, classes) for values, own in counted])


def tally_of(confusion: np.ndarray) -> np.ndarray:
    return np.stack([confusion.diagonal(), confusion.sum(0), confusion.sum(1)])


def score(counts: np.ndarray) -> Score:
    """Score a tally. Macro-F1 averages over the classes that occur among the labels."""
    correct, predicted, true = counts
    occurs = true > 0
    if not occurs.any():
        return Score(0, 0.0, 0.0)
    f1 = 2 * correct[occurs] / (predicted + true)[occurs]
    return Score(round(true.sum()), float(correct.sum() / true.sum()), float(f1.mean()))

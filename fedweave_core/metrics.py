"""Scores from counts. Counts add up across nodes; they become a number last."""

from typing import NamedTuple

import numpy as np


class Score(NamedTuple):
    """Accuracy and macro-F1 in 0..1, and how many samples they rest on."""

    samples: float
    accuracy: float
    macro_f1: float


def confusion(labels: np.ndarray, predictions: np.ndarray, classes: int) -> np.ndarray:
    """Counts with a row per true class and a column per predicted class."""
    cells = np.bincount(labels * classes + predictions, minlength=classes * classes)
    return cells.reshape(classes, classes)


def tally(labels: np.ndarray, predictions: np.ndarray, classes: int) -> np.ndarray:
    """Three counts per class: correct, predicted and true."""
    counted = (labels[labels == predictions], predictions, labels)
    return np.stack([np.bincount(values, minlength=classes) for values in counted])


def score(counts: np.ndarray) -> Score:
    """Score a tally. Macro-F1 averages over the classes that occur among the labels."""
    correct, predicted, true = counts
    occurs = true > 0
    if not occurs.any():
        return Score(0, 0.0, 0.0)
    f1 = 2 * correct[occurs] / (predicted + true)[occurs]
    return Score(int(true.sum()), float(correct.sum() / true.sum()), float(f1.mean()))


def mean_score(scores: list[Score]) -> Score:
    """The mean by sample count, for real devices, which keep their class counts."""
    table = np.array(scores, dtype=float).reshape(-1, 3)
    samples = table[:, 0].sum()
    if not samples:
        return Score(0, 0.0, 0.0)
    accuracy, macro_f1 = table[:, 0] @ table[:, 1:] / samples
    return Score(int(samples), float(accuracy), float(macro_f1))

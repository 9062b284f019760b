"""What a model says of some samples, and why it gives some of them no class."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Self

import numpy as np

from models.familiarity import Judgement

NO_CLASS = -1
NOTHING_USABLE = "no sensor has anything usable"


@dataclass(frozen=True)
class Answers:
    """Each has an entry per sample."""

    probabilities: np.ndarray  # by class; NaN for a sample that gets none
    familiarity: np.ndarray  # NaN where the model cannot tell
    reasons: list[str]  # why there is no class, or which sensor was set aside
    usable: np.ndarray  # whether the sample had any sensor to read

    @property
    def labels(self) -> np.ndarray:
        declined = np.isnan(self.probabilities[:, 0])
        return np.where(declined, NO_CLASS, self.probabilities.argmax(1))

    def select(self, rows: np.ndarray) -> "Answers":
        reasons = [self.reasons[row] for row in rows.tolist()]
        return Answers(self.probabilities[rows], self.familiarity[rows], reasons, self.usable[rows])

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> "Answers":
        if len(parts) == 1:
            return parts[0]
        return Answers(
            np.concatenate([part.probabilities for part in parts]),
            np.concatenate([part.familiarity for part in parts]),
            [reason for part in parts for reason in part.reasons],
            np.concatenate([part.usable for part in parts]),
        )

    def pooled(self) -> "Answers":
        """One answer for these windows of a recording. It has no class if most have none."""
        if len(self.reasons) == 1 or not self.usable.any():
            return self.select(np.arange(1))
        windows = self.select(np.flatnonzero(self.usable))
        answered = windows.labels != NO_CLASS
        counted = answered if 2 * answered.sum() >= len(answered) else ~answered
        reasons = windows.reasons if answered[counted].all() else compress(windows.reasons, counted)
        return Answers(
            windows.probabilities[counted].mean(0, keepdims=True),
            np.array([windows.usual_familiarity()]),
            [commonest(list(reasons), len(answered))],
            np.ones(1, bool),
        )

    def usual_familiarity(self) -> float:
        known = self.familiarity[~np.isnan(self.familiarity)]
        return float(np.median(known)) if len(known) else np.nan


def commonest(reasons: Sequence[str], windows: int) -> str:
    """With the number of windows that it holds for, if that is not all."""
    for reason, count in Counter(filter(None, reasons)).most_common(1):
        return reason if count == windows else f"{reason} (in {count} of {windows} windows)"
    return ""


def explain(
    names: Sequence[str], judgement: Judgement, unfit: dict[int, list[str]], answered: np.ndarray
) -> list[str]:
    """A reason for each sample. `unfit` has, by sample, what is wrong with its recordings."""
    reasons = [""] * len(answered)
    for row in {*np.flatnonzero(~answered | judgement.faulty.any(1)).tolist(), *unfit}:
        faulty = compress(names, judgement.faulty[row])
        faults = [*unfit.get(row, ()), *(f"{name} is unlike any in training" for name in faulty)]
        if answered[row]:
            reasons[row] = f"set aside: {'; '.join(faults)}"
        else:
            is_far = judgement.far[row]
            reasons[row] = (
                "; ".join(faults + ["unlike every class"] * int(is_far)) or NOTHING_USABLE
            )
    return reasons

"""What the test of a model has counted. The counts of several folds add up."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, get_args

import numpy as np

from fedweave_core.intervals import Moments
from fedweave_core.metrics import Score, score
from fedweave_core.samples import Grouping, HeldOut, Split

_N, _X, _NONZERO = map(Moments._fields.index, ("n", "x", "nonzero"))


@dataclass(frozen=True)
class Measure:
    """A row for each owner of samples, and again for each further node or fold that has some."""

    owners: np.ndarray  # their names
    moments: np.ndarray
    macro_f1: np.ndarray
    tally: np.ndarray | None  # of all rows, where the server may have it

    @classmethod
    def of(
        cls, owners: np.ndarray, moments: np.ndarray, macro_f1: np.ndarray, tally: np.ndarray | None
    ) -> Self:
        rows = moments[:, _N] > 0
        return cls(owners[rows], moments[rows], macro_f1[rows], tally)

    @property
    def over_groups(self) -> Moments:
        return Moments(*self.moments.sum(0).tolist())

    @property
    def over_devices(self) -> Moments:
        return Moments.of_groups(*self._by_owner(*self.moments.T[[_N, _X, _NONZERO]])[1:])

    @property
    def pooled(self) -> Score:
        """Macro-F1 is always that of the pooled counts. Where one owner has them all, its own."""
        total, macro_f1 = self.over_groups, None
        if len(self.owners) == 1:
            macro_f1 = float(self.macro_f1[0])
        elif self.tally is not None:
            macro_f1 = score(self.tally).macro_f1
        return Score(round(total.n), total.x / (total.n or 1), macro_f1)

    @property
    def by_device(self) -> dict[str, Score]:
        """Counts by class stay on a device, so its macro-F1 over several folds is their mean."""
        n, hits = self.moments.T[[_N, _X]]
        sums = zip(*(s.tolist() for s in self._by_owner(n, hits, n * self.macro_f1)), strict=True)
        return {name: Score(round(n), x / n, f1 / n) for name, n, x, f1 in sums}

    def _by_owner(self, *columns: np.ndarray) -> tuple[np.ndarray, ...]:
        names, places = np.unique(self.owners, return_inverse=True)
        return names, *(np.bincount(places, column, len(names)) for column in columns)


@dataclass(frozen=True)
class Counts:
    """All that the scores are made of."""

    classes: list[str]  # the model's, and then those that it lacks
    measures: dict[str, Measure]
    confusion: np.ndarray | None
    test_only: list[str]  # classes that are known to have no training sample
    unscored: int
    absent: list[str]  # devices that have test samples, and sent no scores
    held_out: dict[Split, HeldOut]
    grouping: Grouping
    groups: int | None  # where it is known which of them lie on several devices
    dropped_copies: int


def add_counts(folds: Sequence[Counts], classes: Sequence[str]) -> Counts:
    """The counts of separate test samples as one, with `classes` first."""
    classes = list(dict.fromkeys([*classes, *(name for fold in folds for name in fold.classes)]))
    numbers = {name: number for number, name in enumerate(classes)}
    confusion = np.zeros((len(classes), len(classes)), int)
    parts: dict[str, list[tuple[Measure, list[int]]]] = {}
    for fold in folds:
        places = [numbers[name] for name in fold.classes]
        if fold.confusion is not None:
            confusion[np.ix_(places, places)] += fold.confusion
        for name, measure in fold.measures.items():
            parts.setdefault(name, []).append((measure, places))
    claims = [claim for fold in folds for claim in fold.held_out.items()]
    return Counts(
        classes=classes,
        measures={name: _add_measures(own, len(classes)) for name, own in parts.items()},
        confusion=confusion,
        test_only=sorted({name for fold in folds for name in fold.test_only}),
        unscored=sum(fold.unscored for fold in folds),
        absent=sorted({name for fold in folds for name in fold.absent}),
        held_out=dict(sorted(claims, key=lambda claim: -get_args(HeldOut).index(claim[1]))),
        grouping=folds[0].grouping,
        groups=folds[0].groups and sum(fold.groups or 0 for fold in folds),
        dropped_copies=sum(fold.dropped_copies for fold in folds),
    )


def _add_measures(parts: Sequence[tuple[Measure, list[int]]], classes: int) -> Measure:
    tally = np.zeros((3, classes))
    for measure, places in parts:
        if measure.tally is not None:
            tally[:, places] += measure.tally
    return Measure(
        np.concatenate([measure.owners for measure, _ in parts]),
        np.concatenate([measure.moments for measure, _ in parts]),
        np.concatenate([measure.macro_f1 for measure, _ in parts]),
        tally if tally.any() else None,
    )

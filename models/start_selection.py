"""Choose the closed-form start among candidates, by trials on validation samples."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import combinations
from operator import add, mul

import numpy as np

from fedweave_core.protocol.messages.trial import TEMPERATURES, Contest, Verdict
from fedweave_core.protocol.model_spec import ModelSpec
from fedweave_core.protocol.moments import Moments, Parts
from fedweave_core.protocol.planning import blocks
from models.closed_form import PENALTIES, pooled, solve
from models.linear_start import LinearClassifier, Solution

MAX_MODALITIES_FOR_ALL_SETS = 4
PRIOR_POWER = 0.5  # between accuracy (1) and balanced accuracy (0)
PRIOR_POWERS = (0.5, 0.25, 0.75, 0.0, 1.0)
NEGLIGIBLE = 0.01  # of one sample's Brier score
MAX_EXCESS = 4.0  # of a class mean's own logit, before a candidate gets its temperature
JOINT_SHARES = (1.0, 0.75, 0.5, 0.25)
DOUBTED = 0.3  # the weight of a weak modality's logits
# Below this Brier score, validation has probably seen the people before, and flatters whatever
# recognises them. What is plausible beforehand then counts in full.
FLATTERING = 0.1
TRUSTS = (1.0, 0.1, 0.0)  # of completed samples, relative to `completion.trust`

# Tries contests under a class prior. A verdict is None where there are no validation samples.
Judge = Callable[[Sequence[Contest], np.ndarray], list[Verdict | None]]


@dataclass(frozen=True)
class _Rivals:
    """Candidates that read the same columns."""

    modalities: tuple[str, ...]
    columns: np.ndarray
    classifiers: Sequence[LinearClassifier]
    unvalidated: LinearClassifier  # wins if there are no validation samples
    plausibility: np.ndarray | float = 1.0  # of each candidate, before validation
    mixed: np.ndarray | None = None  # candidates by classifiers; by default each stands alone

    @property
    def mixes(self) -> np.ndarray:
        return np.eye(len(self.classifiers)) if self.mixed is None else self.mixed

    def contest(self, *, by_macro_f1: bool) -> Contest:
        return Contest(
            modalities=list(self.modalities),
            columns=self.columns,
            weights=np.stack([linear.weights for linear in self.classifiers], axis=1),
            biases=np.stack([linear.bias for linear in self.classifiers]),
            mixes=self.mixes.astype(np.float32),
            by_macro_f1=by_macro_f1,
        )


class Trials:
    """The first solution is judged on validation samples. A later one makes the same choices."""

    def __init__(self, judge: Judge) -> None:
        self._judge = judge
        self._verdicts: dict[tuple[str, tuple[str, ...], int], Verdict | None] = {}
        self._over = False

    def judge(
        self, stage: str, rivals: Sequence[_Rivals], prior: np.ndarray
    ) -> list[Verdict | None]:
        keys = [(stage, own.modalities, int(own.columns[0])) for own in rivals]
        if not self._over:
            contests = [own.contest(by_macro_f1=stage == "prior") for own in rivals]
            self._verdicts |= zip(keys, self._judge(contests, prior), strict=True)
            self._over = stage == "prior"
        verdicts = zip(map(self._verdicts.get, keys), rivals, strict=True)
        return [v if v and len(v.errors) == len(own.mixes) else None for v, own in verdicts]

    def admits(self, members: tuple[str, ...], spec: ModelSpec) -> bool:
        """A set that had too few samples to be solved together has no place in the choices."""
        return (
            not self._over or ("solved", members, spec.columns[members[0]].start) in self._verdicts
        )


def choose_solution(
    parts: Parts, spec: ModelSpec, centre: np.ndarray, trials: Trials, given: Solution | None = None
) -> Solution:
    """The classifiers that validate best. Those that are `given` stay, and join the other sets."""
    log_shares = _log_class_shares(parts, len(spec.classes))
    prior = PRIOR_POWER * log_shares
    settled: Mapping[tuple[str, ...], LinearClassifier] = given.sets if given else {}
    pieces = {
        (name, block): rivals
        for name, columns in spec.columns.items()
        for block in blocks(columns)
        if (rivals := _solved((name,), np.arange(*block), parts, centre, spec))
    }
    whole = [n for n, own in spec.columns.items() if all((n, b) in pieces for b in blocks(own))]
    singles = dict(given.singles) if given else {}
    covered = [name for name in spec.modalities if name in whole or name in singles]
    sets = [members for members in _tabulated_sets(covered) if members not in settled]
    joints = {
        members: rivals
        for members in sets
        if len(members) > 1
        and trials.admits(members, spec)
        and (rivals := _solved(members, spec.columns_of(members), parts, centre, spec))
    }
    solved = [*pieces.values(), *joints.values()]
    best = _calibrated(solved, trials.judge("solved", solved, prior), FLATTERING)
    winners = dict(zip([*pieces, *joints], best, strict=True))
    for name in whole:
        singles[name] = _side_by_side([winners[name, b] for b in blocks(spec.columns[name])])

    mixtures = [_mixtures(members, singles, winners.get(members), spec) for members in sets]
    fused = _calibrated(mixtures, trials.judge("mixed", mixtures, prior), 0)
    chosen = _with_best_prior(mixtures, fused, trials, log_shares)
    return Solution(centre, prior, singles, {**dict(zip(sets, chosen, strict=True)), **settled})


def _log_class_shares(parts: Parts, classes: int) -> np.ndarray:
    """Relative to an even share, which is also what a class that was not summed gets."""
    counts = np.zeros(classes)
    for part, moments in parts:
        if part.classes:
            counts[part.classes] += moments.counts
    typical = counts[counts > 0].mean() if counts.any() else 1.0
    return np.log(np.where(counts > 0, counts, typical) / typical).astype(np.float32)


def _tabulated_sets(modalities: list[str]) -> list[tuple[str, ...]]:
    """The sets that get a classifier of their own."""
    count = len(modalities)
    sizes = range(1, count + 1) if count <= MAX_MODALITIES_FOR_ALL_SETS else [count]
    return [members for size in sizes for members in combinations(modalities, size)]


def _solved(
    members: tuple[str, ...],
    columns: np.ndarray,
    parts: Parts,
    centre: np.ndarray,
    spec: ModelSpec,
) -> _Rivals | None:
    """Ridge classifiers and discriminants, at each penalty and each trust in completed samples."""
    real, completed = (
        pooled(
            [(p, m) for p, m in parts if (p.rows == "completed") == kind],
            columns,
            len(spec.classes),
        )
        for kind in (False, True)
    )
    options = (
        [real + completed * trust for trust in TRUSTS]
        if real and completed
        else [real or completed]
    )
    classifiers, plausibility, unvalidated = [], [], None
    for moments in options:
        if moments is None or not (pairs := list(solve(moments, centre[columns]))):
            continue
        ridges, discriminants = zip(*pairs, strict=True)
        classifiers += [*ridges, *(_moderated(linear, moments) for linear in discriminants)]
        penalties = np.array(PENALTIES[-len(pairs) :])
        plausibility += (
            2 * np.exp(-(np.log10(penalties) ** 2) / 2).tolist()
        )  # most at a penalty of 1
        # With nothing to validate on, trust least, and regularise by the features per sample.
        crowding = max(len(columns) / moments.counts.sum(), 0.1)
        guess = int(np.abs(np.log(penalties / crowding)).argmin())
        unvalidated = discriminants[guess] * 0.25
    return unvalidated and _Rivals(
        members, columns, classifiers, unvalidated, np.array(plausibility)
    )


def _mixtures(
    members: tuple[str, ...],
    singles: Mapping[str, LinearClassifier],
    joint: LinearClassifier | None,
    spec: ModelSpec,
) -> _Rivals:
    """Ways to fuse. Doing without a modality is one, so that a further one need not hurt."""
    count = len(members)
    classifiers = [_side_by_side([singles[m] * (m == own) for m in members]) for own in members]
    each, even = np.eye(count), np.ones((1, count))
    doubts = [even - (1 - DOUBTED) * each, even - each, each] if count > 1 else []
    mixes = np.unique(np.vstack([even, *doubts]), axis=0)
    plausibility = np.maximum(mixes.min(1), 0.1)
    unvalidated = joint or reduce(add, classifiers)
    if joint:
        classifiers.append(joint)
        shares = np.array(JOINT_SHARES)[:, None]
        mixes = np.block([[mixes, np.zeros((len(mixes), 1))], [(1 - shares) * even, shares]])
        plausibility = np.append(plausibility, np.ones(len(shares)))
    return _Rivals(members, spec.columns_of(members), classifiers, unvalidated, plausibility, mixes)


def _moderated(linear: LinearClassifier, moments: Moments) -> LinearClassifier:
    """With few samples, a discriminant's logits run into thousands and would drown its rivals."""
    count = moments.counts.sum()
    offsets = moments.sums - np.outer(moments.counts, moments.sums.sum(0) / count)
    excess = np.einsum("kd,dk->", offsets, linear.weights) / count
    return linear * (MAX_EXCESS / max(excess, MAX_EXCESS))


def _side_by_side(linears: Sequence[LinearClassifier]) -> LinearClassifier:
    """The classifier whose logits are the sum of these, each reading its own columns."""
    weights = np.concatenate([linear.weights for linear in linears])
    return LinearClassifier(weights, np.sum([linear.bias for linear in linears], axis=0))


def _calibrated(
    rivals: Sequence[_Rivals], verdicts: Sequence[Verdict | None], least_error: float
) -> list[LinearClassifier]:
    """For each contest, the mean of its good candidates, each at its best temperature.

    Validation cannot tell close candidates apart, and their mean is steadier than any of them.
    A score under `least_error` is taken to be as uncertain as that one.
    """
    winners = []
    for own, verdict in zip(rivals, verdicts, strict=True):
        if not verdict:
            winners.append(own.unvalidated)
            continue
        errors = verdict.errors.min(1)
        least = errors.min()
        standard_error = np.sqrt((max(least, least_error) + 1 / verdict.samples) / verdict.samples)
        shares = np.exp((least - errors) / standard_error)
        shares *= own.plausibility ** (FLATTERING / max(least, FLATTERING))
        # When validation makes no mistake, sharper always scores better, but proves nothing.
        mildest = (verdict.errors <= errors[:, None] + NEGLIGIBLE / verdict.samples).argmax(1)
        factors = shares / shares.sum() * TEMPERATURES[mildest]
        winners.append(reduce(add, map(mul, own.classifiers, factors @ own.mixes)))
    return winners


def _with_best_prior(
    rivals: Sequence[_Rivals],
    linears: Sequence[LinearClassifier],
    trials: Trials,
    log_shares: np.ndarray,
) -> list[LinearClassifier]:
    """Add the class prior at the power that gives the best macro-F1."""
    weighted = []
    for own, linear in zip(rivals, linears, strict=True):
        options = [
            LinearClassifier(linear.weights, linear.bias + p * log_shares) for p in PRIOR_POWERS
        ]
        weighted.append(_Rivals(own.modalities, own.columns, options, options[0]))
    verdicts = trials.judge("prior", weighted, np.zeros_like(log_shares))
    # The sums' rounding must not break a tie.
    return [
        own.classifiers[int(verdict.errors.round(6).argmin())] if verdict else own.unvalidated
        for own, verdict in zip(weighted, verdicts, strict=True)
    ]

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
JOINT_SHARES = (1.0, 0.75, 0.5, 0.25, 0.0)

# Tries contests under a class prior. A verdict is None where there are no validation samples.
Judge = Callable[[Sequence[Contest], np.ndarray], list[Verdict | None]]


@dataclass(frozen=True)
class _Rivals:
    """Candidates that read the same columns."""

    modalities: tuple[str, ...]
    columns: np.ndarray
    candidates: Sequence[LinearClassifier]
    unvalidated: LinearClassifier  # wins if there are no validation samples

    def contest(self, *, by_macro_f1: bool = False) -> Contest:
        return Contest(
            modalities=list(self.modalities),
            columns=self.columns,
            weights=np.stack([linear.weights for linear in self.candidates], axis=1),
            biases=np.stack([linear.bias for linear in self.candidates]),
            by_macro_f1=by_macro_f1,
        )


def choose_solution(
    parts: Parts,
    spec: ModelSpec,
    centre: np.ndarray,
    judge: Judge,
    given: Solution | None = None,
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
        and (rivals := _solved(members, spec.columns_of(members), parts, centre, spec))
    }
    solved = [*pieces.values(), *joints.values()]
    winners = dict(zip([*pieces, *joints], _calibrated(solved, judge, prior), strict=True))
    for name in whole:
        singles[name] = _side_by_side([winners[name, b] for b in blocks(spec.columns[name])])

    mixtures = []
    for members in sets:
        added = _side_by_side([singles[name] for name in members])
        joint = winners.get(members)
        mixes = [joint * s + added * (1 - s) for s in JOINT_SHARES] if joint else [added]
        mixtures.append(_Rivals(members, spec.columns_of(members), mixes, mixes[0]))
    chosen = _with_best_prior(mixtures, _calibrated(mixtures, judge, prior), judge, log_shares)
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
    moments = pooled(parts, columns, len(spec.classes))
    if moments is None or not (pairs := list(solve(moments, centre[columns]))):
        return None
    ridges, discriminants = zip(*pairs, strict=True)
    # With nothing to validate on, regularise by the features per sample.
    crowding = max(len(columns) / moments.counts.sum(), 0.1)
    guess = int(np.abs(np.log(np.array(PENALTIES[-len(pairs) :]) / crowding)).argmin())
    tempered = [_moderated(linear, moments) for linear in discriminants]
    return _Rivals(members, columns, [*ridges, *tempered], discriminants[guess] * 0.25)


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
    rivals: Sequence[_Rivals], judge: Judge, prior: np.ndarray
) -> list[LinearClassifier]:
    """For each contest, the mean of its good candidates, each at its best temperature.

    Validation cannot tell close candidates apart, and their mean is steadier than any of them.
    """
    winners = []
    for own, verdict in zip(rivals, judge([own.contest() for own in rivals], prior), strict=True):
        if not verdict:
            winners.append(own.unvalidated)
            continue
        errors = verdict.errors.min(1)
        standard_error = np.sqrt((errors.min() + 1 / verdict.samples) / verdict.samples)
        shares = np.exp((errors.min() - errors) / standard_error)
        # When validation makes no mistake, sharper always scores better, but proves nothing.
        mildest = (verdict.errors <= errors[:, None] + NEGLIGIBLE / verdict.samples).argmax(1)
        factors = shares / shares.sum() * TEMPERATURES[mildest]
        winners.append(reduce(add, map(mul, own.candidates, factors)))
    return winners


def _with_best_prior(
    rivals: Sequence[_Rivals],
    linears: Sequence[LinearClassifier],
    judge: Judge,
    log_shares: np.ndarray,
) -> list[LinearClassifier]:
    """Add the class prior at the power that gives the best macro-F1."""
    weighted = []
    for own, linear in zip(rivals, linears, strict=True):
        options = [
            LinearClassifier(linear.weights, linear.bias + p * log_shares) for p in PRIOR_POWERS
        ]
        weighted.append(_Rivals(own.modalities, own.columns, options, options[0]))
    verdicts = judge([own.contest(by_macro_f1=True) for own in weighted], np.zeros_like(log_shares))
    # The sums' rounding must not break a tie.
    return [
        own.candidates[int(verdict.errors.round(6).argmin())] if verdict else own.unvalidated
        for own, verdict in zip(weighted, verdicts, strict=True)
    ]

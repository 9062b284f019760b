"""Choose the closed-form start. The server solves; nodes try its candidates on validation data."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import combinations
from operator import add, mul

import numpy as np

from fedweave_core.protocol.messages.trial import TEMPERATURES, Candidates, Trial
from fedweave_core.protocol.model_spec import ModelSpec
from fedweave_core.protocol.moments import Parts
from fedweave_core.protocol.scores import pooled_score
from models.linear_start import LinearClassifier, Solution
from server_app.influence import capped
from server_app.nodes.fleet import Fleet
from server_app.start.closed_form import PENALTIES, pooled, solve
from server_app.start.planning import blocks
from server_app.start.scaling import agreed_scaling

MAX_MODALITIES_FOR_ALL_SETS = 4
PRIOR_POWER = 0.5  # between accuracy (1) and balanced accuracy (0)
PRIOR_POWERS = (0.5, 0.25, 0.75, 0.0, 1.0)
NEGLIGIBLE = 0.01  # of one sample's Brier score
JOINT_SHARES = (1.0, 0.75, 0.5, 0.25, 0.0)


@dataclass(frozen=True)
class Contest:
    """Candidates that read the same columns, tried on the samples that have their modalities."""

    modalities: tuple[str, ...]
    columns: np.ndarray
    candidates: Sequence[LinearClassifier]
    unvalidated: LinearClassifier  # wins if there are no validation samples


@dataclass(frozen=True)
class Verdict:
    """How a contest's candidates did."""

    errors: np.ndarray  # mean Brier score, candidates by temperatures
    macro_f1: np.ndarray
    samples: float


def choose_solution(parts: Parts, fleet: Fleet) -> Solution | None:
    """The start that validates best, or None if no modality has class-wise sums."""
    spec = fleet.spec
    centre = agreed_scaling(parts, spec).mean
    log_shares = _log_class_shares(parts, len(spec.classes))
    prior = PRIOR_POWER * log_shares

    pieces = {
        (name, block): contest
        for name, columns in spec.columns.items()
        for block in blocks(columns)
        if (contest := _solved((name,), np.arange(*block), parts, centre, spec))
    }
    if not pieces:
        return None
    sets = _tabulated_sets(list(dict.fromkeys(name for name, _ in pieces)))
    joints = {
        members: contest
        for members in sets
        if len(members) > 1
        and (contest := _solved(members, spec.columns_of(members), parts, centre, spec))
    }
    winners = _calibrated([*pieces.values(), *joints.values()], fleet, centre, prior)
    by_modality: dict[str, list[LinearClassifier]] = {}
    for (name, _), winner in zip(pieces, winners, strict=False):
        by_modality.setdefault(name, []).append(winner)
    singles = {name: _side_by_side(linears) for name, linears in by_modality.items()}
    joint_winners = dict(zip(joints, winners[len(pieces) :], strict=True))

    contests = []
    for members in sets:
        added = _side_by_side([singles[name] for name in members])
        joint = joint_winners.get(members)
        mixes = [joint * s + added * (1 - s) for s in JOINT_SHARES] if joint else [added]
        contests.append(Contest(members, spec.columns_of(members), mixes, mixes[0]))
    mixed = _calibrated(contests, fleet, centre, prior)
    chosen = _with_best_prior(contests, mixed, fleet, centre, log_shares)
    return Solution(centre, prior, singles, dict(zip(sets, chosen, strict=True)))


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
) -> Contest | None:
    moments = pooled(parts, columns, len(spec.classes))
    if moments is None:
        return None
    ridges, discriminants = zip(*solve(moments, centre[columns]), strict=True)
    # With nothing to validate on, regularise by the features per sample.
    crowding = max(len(columns) / moments.counts.sum(), 0.1)
    guess = int(np.abs(np.log(np.array(PENALTIES) / crowding)).argmin())
    return Contest(members, columns, ridges + discriminants, discriminants[guess] * 0.25)


def _side_by_side(linears: Sequence[LinearClassifier]) -> LinearClassifier:
    """The classifier whose logits are the sum of these, each reading its own columns."""
    weights = np.concatenate([linear.weights for linear in linears])
    return LinearClassifier(weights, np.sum([linear.bias for linear in linears], axis=0))


def _calibrated(
    contests: Sequence[Contest], fleet: Fleet, centre: np.ndarray, prior: np.ndarray
) -> list[LinearClassifier]:
    """For each contest, the mean of its good candidates, each at its best temperature.

    Validation cannot tell close candidates apart, and their mean is steadier than any of them.
    """
    # Errors under an uneven prior would tell the server a real device's class counts.
    prior = prior if fleet.policy.shows_class_counts else np.zeros_like(prior)
    winners = []
    for contest, verdict in zip(contests, _try(contests, fleet, centre, prior), strict=True):
        if not verdict.samples:
            winners.append(contest.unvalidated)
            continue
        errors = verdict.errors.min(1)
        standard_error = np.sqrt((errors.min() + 1 / verdict.samples) / verdict.samples)
        shares = np.exp((errors.min() - errors) / standard_error)
        # When validation makes no mistake, sharper always scores better, but proves nothing.
        mildest = (verdict.errors <= errors[:, None] + NEGLIGIBLE / verdict.samples).argmax(1)
        factors = shares / shares.sum() * TEMPERATURES[mildest]
        winners.append(reduce(add, map(mul, contest.candidates, factors)))
    return winners


def _with_best_prior(
    contests: Sequence[Contest],
    linears: Sequence[LinearClassifier],
    fleet: Fleet,
    centre: np.ndarray,
    log_shares: np.ndarray,
) -> list[LinearClassifier]:
    """Add the class prior at the power that gives the best macro-F1."""
    weighted = []
    for contest, linear in zip(contests, linears, strict=True):
        options = [
            LinearClassifier(linear.weights, linear.bias + p * log_shares) for p in PRIOR_POWERS
        ]
        weighted.append(Contest(contest.modalities, contest.columns, options, options[0]))
    verdicts = _try(weighted, fleet, centre, np.zeros_like(log_shares))
    return [c.candidates[int(v.macro_f1.argmax())] for c, v in zip(weighted, verdicts, strict=True)]


def _try(
    contests: Sequence[Contest], fleet: Fleet, centre: np.ndarray, prior: np.ndarray
) -> list[Verdict]:
    entries = [
        Candidates(
            modalities=list(contest.modalities),
            columns=contest.columns,
            weights=np.stack([linear.weights for linear in contest.candidates], axis=1),
            biases=np.stack([linear.bias for linear in contest.candidates]),
        )
        for contest in contests
    ]
    request = Trial(
        spec=fleet.spec, policy=fleet.policy, centre=centre, prior=prior, contests=entries
    )
    sizes = [len(contest.candidates) for contest in contests]
    replies = fleet.requests.ask(dict.fromkeys(fleet.requests.ready, request))
    verdicts = []
    for index, end in enumerate(np.cumsum(sizes)):
        own = range(end - sizes[index], end)
        weights = [float(reply.weights[index]) for reply in replies.values()]
        weights = capped(weights).tolist() if fleet.policy.limits_influence else weights
        errors = np.zeros((len(own), len(TEMPERATURES)))
        for weight, reply in zip(weights, replies.values(), strict=True):
            errors += weight / (sum(weights) or 1) * reply.errors[own]
        macro_f1 = np.array(
            [pooled_score([r.scores[c] for r in replies.values()]).macro_f1 for c in own]
        )
        verdicts.append(Verdict(errors, macro_f1, sum(weights)))
    return verdicts

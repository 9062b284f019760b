"""Decide by cross-validation how personal a device's model is."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from client_app.data.arrays import SampleArrays, rows_by_owner
from client_app.personal.discriminant import own_discriminant
from client_app.personal.folds import folds, overlap
from fedweave_core.protocol.familiar import Familiar
from fedweave_core.protocol.model_spec import ModelSpec
from fedweave_core.stored.personal_file import OwnDiscriminant, Personal
from models.familiarity import own_limits
from models.heads.ops import softmax
from models.personal import OwnOpinion, blended, familiarity

MOST_SAMPLES = 20_000
SHARES = np.array([0.0, 0.2, 0.4, 0.6, 0.8, 1.0])
# Wins among shares that validation cannot tell apart. It is high because validation flatters the
# shared model, which was made from these samples too.
STEADIEST_SHARE = 0.8
LEAST_VALIDATED = 2  # held-out samples of a class; with fewer, it is left to the shared model
INDISTINCT = 0.03  # a difference in the mean Brier score
LEAST_MENDED = 1.5  # errors worth mending, not counting windows that overlap
# Of the shared model's Brier score: the gain that is enough, and the one that is enough where
# the device by itself does nearly as well as the shared model.
CLEAR_GAIN, SLIGHT_GAIN, NEARLY_AS_WELL = 0.25, 0.05, 0.05
MOST_LOSS = 0.05  # of accuracy, against a network that has trained on these very samples


@dataclass(frozen=True)
class Choice:
    """A personal model, and the predictions that it was chosen by."""

    personal: Personal
    alone: OwnDiscriminant
    labels: np.ndarray
    before: np.ndarray  # the shared model's
    after: np.ndarray  # the personal model's, each made without the sample's fold


def choose_personal(
    samples: SampleArrays,
    spec: ModelSpec,
    shared: np.ndarray,
    stand_in: np.ndarray | None = None,
    familiar: Mapping[str, Familiar] = {},
) -> Choice:
    """`shared` are the shared model's logits for the samples.

    A network may know its training samples by heart, and then hides the errors that it makes on
    new ones. The logits of its linear start still show them, and serve as the `stand_in`.
    """
    chosen = _thinned(samples.labels)
    samples, shared = samples.select(chosen), shared[chosen]
    stand_in = shared if stand_in is None else stand_in[chosen]
    labels, whole = samples.labels, own_discriminant(samples, spec)
    before, weights = shared.argmax(1), _class_balance(labels)
    limits = own_limits(familiar, spec, samples.raw, samples.present)
    least = LEAST_MENDED * (1 + overlap(spec))
    # Stuck sensors teach nothing. A shrug would still beat sure errors, and then never fade.
    if weights @ (stand_in.argmax(1) != labels) < least or not whole.factor.any():
        unchanged = Personal(own=whole, share=0, gain=1, usual_distance=1, limits=limits)
        return Choice(unchanged, whole, labels, before, before)

    own, known, distance = _held_out_opinions(samples, spec)
    validated = np.bincount(labels, known[np.arange(len(labels)), labels], len(spec.classes))
    proven = whole.model_copy(update={"counts": whole.counts * (validated >= LEAST_VALIDATED)})
    known &= validated >= LEAST_VALIDATED
    usual = max(float(np.median(distance[known.any(1)])), 1e-6) if known.any() else 1.0
    near = familiarity(distance, usual)

    gain = max(_margin(shared, known), 1) / max(_margin(own, known), 1e-6)
    # A start that is blended with a network has only a part of the logits' size.
    stand_in = stand_in * (_margin(shared, known) / max(_margin(stand_in, known), 1e-6))

    def outcome(logits: np.ndarray, share: float) -> np.ndarray:
        return blended(logits, gain * own, known, share * near)

    errors, briers = np.transpose([_losses(outcome(stand_in, s), labels, weights) for s in SHARES])
    predictions = np.array([outcome(shared, share).argmax(1) for share in SHARES])
    lost = (predictions != labels) @ weights - (before != labels) @ weights
    best = _best_share(errors, briers, lost <= MOST_LOSS * len(labels), least, len(labels))
    personal = Personal(
        own=proven, share=SHARES[best], gain=gain, usual_distance=usual, limits=limits
    )
    return Choice(personal, whole, labels, before, predictions[best])


def _best_share(
    errors: np.ndarray, briers: np.ndarray, safe: np.ndarray, least: float, count: int
) -> int:
    """An index into `SHARES`. Weak evidence leaves the shared model as it is."""
    rivals_it = errors[-1] - errors[0] <= NEARLY_AS_WELL * count
    mended, gain = (0, SLIGHT_GAIN) if rivals_it else (least, CLEAR_GAIN)
    proven = safe & (errors[0] - errors >= mended) & (briers[0] - briers >= gain * briers[0])
    if not proven.any():
        return 0
    close = np.flatnonzero(safe & (briers <= briers[proven].min() + INDISTINCT * count))
    return int(close[np.abs(SHARES[close] - STEADIEST_SHARE).round(6).argmin()])


def _held_out_opinions(
    samples: SampleArrays, spec: ModelSpec
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    shape = len(samples.labels), len(spec.classes)
    logits, known, distance = np.zeros(shape), np.zeros(shape, bool), np.zeros(shape[0])
    for kept, held in folds(samples.labels, samples.groups, max(overlap(spec), 1)):
        own = own_discriminant(samples.select(kept), spec)
        opinion = OwnOpinion(own, spec, samples.raw[held], samples.present[held])
        logits[held], known[held], distance[held] = opinion.logits, opinion.known, opinion.distance
    return logits, known, distance


def _losses(logits: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """The weighted sums of errors and of Brier scores."""
    misses = softmax(logits, axis=1)
    misses[np.arange(len(labels)), labels] -= 1
    return weights @ (logits.argmax(1) != labels), weights @ np.einsum("ij,ij->i", misses, misses)


def _margin(logits: np.ndarray, known: np.ndarray) -> float:
    """How far the best known class leads the second, on average."""
    rows = known.sum(1) > 1
    best_two = np.partition(np.where(known, logits, -np.inf)[rows], -2, axis=1)[:, -2:]
    return float(np.diff(best_two).sum() / max(rows.sum(), 1))


def _class_balance(labels: np.ndarray) -> np.ndarray:
    """Weights of mean 1, under which favouring the device's commonest class gains nothing."""
    counts = np.bincount(labels)
    weights = 1 / np.maximum(counts, 2 * LEAST_VALIDATED)[labels]
    return weights / weights.mean()


def _thinned(labels: np.ndarray) -> np.ndarray:
    """A mask of about `MOST_SAMPLES` rows at most, evenly spaced within each class."""
    chosen = np.zeros(len(labels), bool)
    for rows in rows_by_owner(labels).values():
        chosen[rows[:: -(-len(labels) // MOST_SAMPLES)]] = True
    return chosen

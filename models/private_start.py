"""A classifier from noisy totals. It sees nothing else, so whatever it does stays private.

A few small sums find each modality's centre and scale. XᵀX then shows the directions in which
samples vary most. With those damped, the nearest class mean is close to a linear discriminant,
and the noise on the class sums is never magnified by inverting a matrix.
"""

import math
from collections.abc import Sequence

import numpy as np

from fedweave_core.protocol.messages.noisy import CLASS_PIECES, LENGTH_BINS, SCALE_PIECES
from fedweave_core.protocol.model_spec import ModelSpec
from fedweave_core.protocol.privacy.frame import Frame
from fedweave_core.protocol.start import Start
from models.linear_start import LinearClassifier, Scaling, Solution, assemble_start

CLEAR = 3.0  # deviations of the noise, above which a count is taken as real
LEAST_SPREAD = 0.2  # of a feature, beside the mean of its modality's
LEAST_FILLED = 0.25  # of a column's cells; fewer would magnify the noise
EDGE = 2.05  # the eigenvalues of pure noise end at 2
LEAST_REST = 0.02  # of the variance, outside the directions that stand out
OWN_LOGIT = 4.0  # of a class's mean. Nothing is left to fit the confidence with.
LEAST_PRIOR = 1e-3

Pieces = Sequence[np.ndarray]


def pooled_count(totals: Sequence[tuple[Pieces, float]]) -> float:
    """The weight of a modality's samples, from the sums of its scale and their deviations."""
    precisions = [noise**-2 for _, noise in totals]
    count = np.average([pieces[0][0] for pieces, _ in totals], weights=precisions)
    return max(float(count), sum(precisions) ** -0.5) / SCALE_PIECES[0]


def rescaled(frame: Frame, pieces: Pieces, noise: float, count: float) -> Frame:
    """A step towards the features' geometric median, and towards a spread of 1 for each."""
    _, lengths, directions, sizes, gaps = (p / s for p, s in zip(pieces, SCALE_PIECES, strict=True))
    _, of_lengths, of_directions, of_sizes, of_gaps = noise / SCALE_PIECES
    if not (length := _usual_length(lengths, of_lengths)):
        return frame
    width = len(directions)
    if len(gaps):  # as if the empty cells were like the others
        empty = np.where(gaps > CLEAR * of_gaps, gaps, 0) * math.sqrt(width) / count
        directions, sizes = (
            own / np.maximum(1 - empty, LEAST_FILLED) for own in (directions, sizes)
        )
    directions = directions * _signal_share(directions @ directions, (width - 2) * of_directions**2)
    step = length * directions / max(count, float(np.linalg.norm(directions)))

    usual = max(sizes.mean(), of_sizes / math.sqrt(width))
    sizes = usual + (sizes - usual) * _signal_share(sizes.var(), of_sizes**2)
    sizes = np.sqrt(sizes.clip(0) ** 2 + (CLEAR * of_sizes) ** 2 + (LEAST_SPREAD * usual) ** 2)
    spread = length * sizes / np.linalg.norm(sizes)
    return Frame(centre=frame.centre + step / frame.factor, factor=frame.factor / spread)


def with_damping(frame: Frame, pieces: Pieces, noise: float, count: float) -> Frame:
    """Whiten the directions whose variance stands out of the noise, and leave all others alone."""
    found = [_main_directions(own / count, noise / count) for own in pieces]
    rest = max(1 - sum(values.sum() for values, _, _ in found), LEAST_REST) / len(frame.centre)
    damping = [
        vectors * np.sqrt(1 - np.sqrt((rest + floor) / (rest + floor + values)))
        for values, vectors, floor in found
    ]
    return frame.model_copy(update={"damping": [own.astype(np.float32) for own in damping]})


def private_start(
    spec: ModelSpec, frames: Sequence[Frame], totals: Sequence[Pieces], noise: float
) -> Start:
    """A nearest-mean classifier for each modality. Their logits add up."""
    scaling, singles, signal = Scaling.without_data(spec), {}, 0.0
    for name, frame, pieces in zip(spec.modalities, frames, totals, strict=True):
        scaling = scaling.standardising(spec, name, frame.centre, frame.factor)
        singles[name], own = _nearest_mean(frame, pieces, noise)
        signal += own
    singles = {name: own * (2 * OWN_LOGIT / signal) for name, own in singles.items()}
    # A listed class that nobody has is all noise, and must not take the others' samples.
    counts = np.sum([pieces[0] for pieces in totals], axis=0) / math.sqrt(len(totals))
    prior = 2 * np.log((counts / (CLEAR * noise)).clip(LEAST_PRIOR, 1))
    return assemble_start(spec, scaling, Solution(scaling.mean, prior, singles, {}))


def _nearest_mean(frame: Frame, pieces: Pieces, noise: float) -> tuple[LinearClassifier, float]:
    """With the mean square of the classes' distances from the middle."""
    counts, lengths, sums = (p / s for p, s in zip(pieces, CLASS_PIECES, strict=True))
    of_counts, of_lengths, of_sums = noise / CLASS_PIECES
    counts, width = np.maximum(counts, of_counts), len(frame.centre)
    means = sums.reshape(len(counts), width) / counts[:, None]
    means -= (middle := np.average(means, 0, counts))
    errors = width * (of_sums / counts) ** 2 * (1 - counts / counts.sum())
    squares = np.square(means).sum(1) - errors
    signal = max(float(np.average(squares, weights=counts**2)), 1e-3)
    trust = signal / (signal + errors)

    length = _usual_length(lengths, of_lengths) or math.sqrt(width) / 2
    weights = (frame.damped(means) * frame.factor).T / length
    bias = -(means @ middle + squares.clip(0) / 2)
    kept = signal * float(np.average(trust, 0, counts))
    return LinearClassifier(weights * trust, bias * trust), kept


def _main_directions(triangle: np.ndarray, noise: float) -> tuple[np.ndarray, np.ndarray, float]:
    """Eigenvalues without what the noise adds to them, their vectors, and the noise's own size."""
    width = math.isqrt(2 * len(triangle))
    products = np.zeros((width, width))
    products[np.tri(width, dtype=bool)] = triangle
    products /= np.where(np.eye(width, dtype=bool), 1, math.sqrt(2))
    values, vectors = np.linalg.eigh(products)
    real = values > EDGE * (floor := noise * math.sqrt(width / 2))
    values = (values[real] + np.sqrt(values[real] ** 2 - 4 * floor**2)) / 2
    return values, vectors[:, real], floor


def _usual_length(bins: np.ndarray, noise: float) -> float | None:
    """The geometric mean around the commonest length. None if that is lost in the noise."""
    pairs = bins[:-1] + bins[1:]
    if pairs[peak := int(pairs.argmax())] < CLEAR * math.sqrt(2) * noise:
        return None
    near = slice(max(peak - 1, 0), peak + 3)
    weights = np.maximum(bins[near] - noise, 0)
    return float(np.exp(np.average(np.log(LENGTH_BINS[near]), weights=weights)))


def _signal_share(energy: float, of_noise: float) -> float:
    return max(1 - max(of_noise, 0) / max(energy, 1e-300), 0)

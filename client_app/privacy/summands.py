"""A node's part of each noisy sum, before the noise.

Each sample's summand has a length of at most 1, and depends on no other sample. The weights of a
unit's samples add up to at most 1. So one unit moves the vector by at most 1.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from fedweave_core.protocol.messages.noisy import (
    CLASS_PIECES,
    HIT_PIECES,
    LENGTH_BINS,
    SCALE_PIECES,
    FeatureSum,
    NoisySum,
    SumClasses,
    SumHits,
    SumProducts,
    SumScales,
)
from fedweave_core.protocol.privacy.frame import Frame
from models.linear_start import LinearStart

ROWS_AT_ONCE = 4096

Pieces = Sequence[np.ndarray]


@dataclass(frozen=True)
class Weighted:
    """Samples of the listed classes, with at least one of the model's modalities."""

    raw: np.ndarray  # NaN in a wide table's empty cells
    present: np.ndarray
    labels: np.ndarray
    weights: np.ndarray


def summand(request: NoisySum, samples: Weighted) -> np.ndarray:
    vector = np.zeros(request.slot().length)
    for first in range(0, len(samples.labels), ROWS_AT_ONCE):
        rows = slice(first, first + ROWS_AT_ONCE)
        some = Weighted(*(column[rows] for column in vars(samples).values()))
        if isinstance(request, SumHits):
            parts = [_hits(request, some)]
        else:
            assert isinstance(request, FeatureSum)
            parts = _by_modality(request, some)
        for targets, pieces in zip(request.pieces(vector), parts, strict=True):
            for target, piece in zip(targets, pieces, strict=True):
                if len(target):
                    target += piece
    return vector


def _by_modality(request: FeatureSum, samples: Weighted) -> list[Pieces]:
    """A sample's modalities share its length."""
    weights, parts = samples.weights / np.sqrt(samples.present.sum(1)), []
    one_hot = np.equal.outer(np.arange(len(request.spec.classes)), samples.labels)
    for frame, columns, rows in zip(
        request.frames, request.spec.columns.values(), samples.present.T, strict=True
    ):
        features = samples.raw[rows, columns].astype(np.float64)
        parts.append(_PIECES[type(request)](frame, features, one_hot[:, rows] * weights[rows]))
    return parts


def _scales(frame: Frame, features: np.ndarray, by_class: np.ndarray) -> Pieces:
    weights, gaps = by_class.sum(0), np.isnan(features)
    directions, lengths = _polar(frame.standardised(features))
    filled = np.sqrt(1 - gaps.mean(1))
    sums = (
        weights.sum(),
        _binned(lengths / np.maximum(filled, 1e-9), weights),
        (weights * filled) @ directions,
        (weights * filled) @ abs(directions),
        weights @ gaps / math.sqrt(len(frame.centre)),
    )
    return [share * own for share, own in zip(SCALE_PIECES, sums, strict=True)]


def _products(frame: Frame, features: np.ndarray, by_class: np.ndarray) -> Pieces:
    rows, pieces = _polar(frame.clipped(features))[0] * np.sqrt(by_class.sum(0))[:, None], []
    for block in frame.blocks:
        products = (own := rows[:, block]).T @ own
        products *= np.where(np.eye(len(products), dtype=bool), 1, math.sqrt(2))
        pieces.append(products[np.tri(len(products), dtype=bool)])
    return pieces


def _classes(frame: Frame, features: np.ndarray, by_class: np.ndarray) -> Pieces:
    directions, lengths = _polar(frame.damped(frame.clipped(features)))
    sums = by_class.sum(1), _binned(lengths, by_class.sum(0)), (by_class @ directions).ravel()
    return [share * own for share, own in zip(CLASS_PIECES, sums, strict=True)]


_PIECES: dict[type, Callable[[Frame, np.ndarray, np.ndarray], Pieces]] = {
    SumScales: _scales,
    SumProducts: _products,
    SumClasses: _classes,
}


def _hits(request: SumHits, samples: Weighted) -> Pieces:
    start, present = LinearStart(request.spec, request.start), samples.present
    raw = np.where(np.isnan(samples.raw), request.start.centre, samples.raw).astype(np.float64)
    predictions = start.logits(start.opinions(raw, present), present).argmax(1)
    right = predictions == samples.labels
    counted = (samples.labels, right), (samples.labels, ~right), (predictions, ~right)
    return [
        share * np.bincount(classes, samples.weights * rows, len(request.spec.classes))
        for share, (classes, rows) in zip(HIT_PIECES, counted, strict=True)
    ]


def _polar(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Directions, which are 0 for a row without a usable length, and lengths."""
    with np.errstate(over="ignore"):
        lengths = np.linalg.norm(rows, axis=1)
    usable = (lengths > 1e-100) & np.isfinite(lengths)
    directions = np.divide(rows, lengths[:, None], np.zeros_like(rows), where=usable[:, None])
    return directions, np.where(usable, lengths, LENGTH_BINS[0])


def _binned(lengths: np.ndarray, weights: np.ndarray) -> np.ndarray:
    bins = np.arange(len(LENGTH_BINS))
    places = np.interp(np.log(lengths), np.log(LENGTH_BINS), bins)
    return weights @ np.maximum(1 - abs(places[:, None] - bins), 0)

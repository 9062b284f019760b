"""A private run's test scores, from noisy counts."""

from typing import Any

import numpy as np

from fedweave_core.protocol.messages.noisy import HIT_PIECES
from server_app.nodes.fleet import Fleet
from server_app.privacy.sums import NoisyTotal
from server_app.scores.numbers import METRICS, numbers_of, over_devices

WIDEST_MARGIN = 0.2  # a score with more noise says nothing
CLEAR = 3.0  # deviations of the noise; a class with fewer test samples is not in the macro-F1
LEAST_COVERED = 0.8  # of the test samples, in the classes that are
_REDRAWS = 400


def noisy_scores(total: NoisyTotal) -> tuple[dict[str, float | None], dict[str, float | None], int]:
    """The scores, how far the noise moves each 19 times in 20, and the weight of the samples."""
    counts = np.array(total.pieces[0]) / HIT_PIECES[:, None]
    noise = total.deviation / HIT_PIECES[:, None]
    samples = counts[0].sum() + counts[1:].sum() / 2
    true = counts[0] + counts[1]
    tested = true > CLEAR * np.hypot(*noise[:2, 0])

    def scores(own: np.ndarray) -> np.ndarray:
        hits, errors = own[0], own[1] + own[2]
        f1 = (2 * hits / (2 * hits + errors))[tested].sum() / max(tested.sum(), 1)
        return np.array([hits.sum() / (hits.sum() + errors.sum() / 2), f1])

    redrawn = np.random.default_rng(0).normal(counts, noise, (_REDRAWS, *counts.shape))
    margins = np.quantile([abs(scores(own) - scores(counts)) for own in redrawn], 0.95, axis=0)
    known = (margins < WIDEST_MARGIN) & (samples > 0)
    known[1] &= known[0] and true[tested].sum() >= LEAST_COVERED * samples

    def where_known(values: np.ndarray) -> dict[str, float | None]:
        return {
            m: float(v) if ok else None for m, v, ok in zip(METRICS, values, known, strict=True)
        }

    return where_known(scores(counts).clip(0, 1)), where_known(margins), max(round(samples), 0)


def without_details(fleet: Fleet) -> dict[str, Any]:
    """The rest of a summary's scores, none of which is released."""
    nothing = {"samples": None, **numbers_of(None), "test": None, "test_samples": 0}
    return {
        **over_devices([]),
        "by_modalities": {},
        "classes": fleet.spec.classes,
        "confusion": None,
        "own_data": None,
        "devices": [
            {"name": name, "modalities": own.declared.modalities, **nothing}
            for name, own in sorted(fleet.devices.items())
        ],
    }

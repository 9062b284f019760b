"""The default for signals: seeded random dilated convolutions and plain statistics.

After ROCKET (Dempster et al., 2020), but with nothing fitted to data, so that every device
computes the same function. A change of unit or offset scales or shifts each feature at most,
and the feature scaling that devices agree on undoes that.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from fedweave_core.samples import Cell, Unreadable
from models.extractors.base import Extractor

_TAPS = 9
_DILATIONS = (1, 2, 4, 8)
_KERNELS = 64  # per dilation
_STEPS_AT_ONCE = 4096


class Convolutions(Extractor):
    batch_size = 1024

    def extract(self, cells: Sequence[Cell]) -> list[np.ndarray | Unreadable]:
        results = {}
        by_shape = defaultdict(list)
        for index, cell in enumerate(cells):
            if isinstance(cell, np.ndarray) and cell.size:
                by_shape[cell.shape].append(index)
            else:
                results[index] = self.attempt(cell)
        for (steps, *_), indices in by_shape.items():
            size = max(1, _STEPS_AT_ONCE // steps)
            for first in range(0, len(indices), size):
                part = indices[first : first + size]
                windows = np.array([np.reshape(cells[i], (steps, -1)).T for i in part], np.float64)
                results.update(zip(part, describe(windows), strict=True))
        return [results[index] for index in range(len(cells))]

    def features(self, cell: np.ndarray) -> np.ndarray:
        return np.zeros(0, np.float32)


@cache
def _kernels(channels: int, dilation: int):
    random = np.random.RandomState([channels, dilation])
    weights = random.standard_normal((_KERNELS, channels, _TAPS))
    weights *= random.rand(_KERNELS, channels, 1).argsort(1) < random.randint(
        1, 4, (_KERNELS, 1, 1)
    )
    weights /= np.linalg.norm(weights, axis=(1, 2), keepdims=True)
    return weights.reshape(_KERNELS, -1).astype(np.float32), random.uniform(
        -1, 1, (_KERNELS, 1)
    ).astype(np.float32)


def describe(windows: np.ndarray) -> np.ndarray:
    count, channels, steps = windows.shape
    centred = windows - windows[..., :1]
    centred -= centred.mean(-1, keepdims=True)
    spread = centred.std(-1)
    shape = (centred / np.where(spread > 0, spread, 1)[..., None]).astype(np.float32)
    parts = [
        windows.mean(-1),
        spread,
        spread**0.5,
        spread**0.25,
        *np.quantile(windows, [0, 0.1, 0.25, 0.5, 0.75, 0.9, 1], axis=-1),
    ]
    for dilation in _DILATIONS:
        weights, biases = _kernels(channels, dilation)
        padded = np.pad(shape, ((0, 0), (0, 0), (4 * dilation,) * 2))
        taps = np.stack([padded[..., t * dilation : t * dilation + steps] for t in range(_TAPS)], 2)
        response = weights @ taps.reshape(count, -1, steps)
        parts += [(response > biases).mean(-1), np.sqrt(np.abs(response).mean(-1))]
    return np.concatenate(parts, 1, dtype=np.float32)

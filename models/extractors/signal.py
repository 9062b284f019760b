"""The default for signals: seeded random dilated convolutions and plain statistics.

After ROCKET (Dempster et al., 2020), but with nothing fitted to data, so that every device
computes the same function. Another unit or offset only scales or shifts each feature, and the
feature scaling that devices agree on undoes that.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from itertools import pairwise

import numpy as np
from pydantic import Field

from fedweave_core.samples import Cell, Unreadable
from fedweave_core.schema import Int, Schema
from models.extractors.base import ABSENT, Extractor

_TAPS = 9
_DILATIONS = 4
_KERNELS = 32  # per dilation, in each of two banks
_CHANNELS_PER_KERNEL = 3
_STATISTICS = 288  # shared among the channels
_QUANTILES = np.array([0.5, 0.0, 1.0, 0.25, 0.75, 0.1, 0.9])
_LAGS = 16
_BANDS = 12
_SEGMENTS = 4
_STEPS_AT_ONCE = 4096  # keeps the responses in the processor's cache


class ConvolutionOptions(Schema):
    max_dilation: Int | None = Field(None, ge=8, le=100_000)


class Convolutions(Extractor):
    """Describes a window of any length, channel count and unit."""

    Options = ConvolutionOptions
    version = 2
    batch_size = 1024

    def features(self, cell: np.ndarray) -> np.ndarray:
        return self._describe([cell])[0] if cell.size else ABSENT

    def extract(self, cells: Sequence[Cell]) -> list[np.ndarray | Unreadable]:
        results: dict[int, np.ndarray | Unreadable] = {}
        by_shape: dict[tuple[int, ...], dict[int, np.ndarray]] = defaultdict(dict)
        for index, cell in enumerate(cells):
            if isinstance(cell, np.ndarray) and cell.size:
                by_shape[cell.shape][index] = cell
            else:
                results[index] = self.attempt(cell)
        for (steps, *_), windows in by_shape.items():
            indices, size = list(windows), max(1, _STEPS_AT_ONCE // steps)
            for first in range(0, len(indices), size):
                part = indices[first : first + size]
                results.update(zip(part, self._describe([windows[i] for i in part]), strict=True))
        return [results[index] for index in range(len(cells))]

    def _describe(self, cells: Sequence[np.ndarray]) -> np.ndarray:
        # By default the widest kernel spans a second, and at least 65 steps.
        dilation = self.options.max_dilation or max(8, round((self.modality.rate or 0) / 8))
        windows = np.array([cell.reshape(len(cell), -1).T for cell in cells], np.float64)
        with np.errstate(all="ignore"):  # a gap in a window gives NaN features, which are refused
            return describe(windows, dilation)


def describe(windows: np.ndarray, max_dilation: int) -> np.ndarray:
    """A row of features for each window of channels by steps."""
    centred = windows - windows[..., :1]  # exactly zero for a constant channel
    centred -= centred.mean(-1, keepdims=True)
    spread = _rms(centred)
    size = _rms(spread)[:, None]
    outline = _ratio(centred, spread[..., None]).astype(np.float32)  # each channel to scale 1
    motion = _ratio(centred, size[..., None]).astype(np.float32)  # channels keep their proportions
    magnitude = _rms(motion, axis=1)[:, None]
    with_magnitude = np.concatenate([outline, magnitude - magnitude.mean(-1, keepdims=True)], 1)

    parts = [_statistics(windows, outline, spread, size, 8 * max_dilation)]
    for dilation in np.geomspace(1, max_dilation, _DILATIONS).round().astype(int).tolist():
        strength, asymmetry = _convolve(motion, dilation, smooth=True)
        parts += [(strength * size) ** 0.25, asymmetry]
        strength, asymmetry = _convolve(with_magnitude, dilation, smooth=False)
        parts += [strength**0.5, asymmetry]
    return np.concatenate(parts, axis=1, dtype=np.float32)


def _convolve(signal: np.ndarray, dilation: int, *, smooth: bool) -> tuple[np.ndarray, np.ndarray]:
    """Each kernel's mean absolute response, and how far its energy leans to the positive side."""
    count, channels, steps = signal.shape
    kernels = _kernels(channels, dilation, smooth)
    reach = _TAPS // 2 * dilation
    padded = signal[..., np.pad(np.arange(steps), reach, mode="reflect")]
    sums = np.zeros((3, count, _KERNELS))
    for first in range(0, steps, _STEPS_AT_ONCE):
        length = min(_STEPS_AT_ONCE, steps - first)
        taps = np.empty((count, channels, _TAPS, length), np.float32)
        for tap in range(_TAPS):
            taps[:, :, tap] = padded[..., first + tap * dilation :][..., :length]
        response = kernels @ taps.reshape(count, -1, length)
        absolute = np.abs(response)
        sums += np.einsum("nkt->nk", absolute), _dot(response, absolute), _dot(response, response)
    absolute, signed_energy, energy = sums / steps
    return absolute, signed_energy / (energy + 1e-8)  # rounding noise has no side


@cache
def _kernels(channels: int, dilation: int, smooth: bool) -> np.ndarray:
    random = np.random.RandomState([channels, dilation, smooth])  # this stream is frozen for good
    weights = random.standard_normal((_KERNELS, channels, _TAPS))
    if smooth:
        weights = weights.cumsum(-1) * np.hanning(_TAPS + 2)[1:-1]
        weights -= weights.mean(-1, keepdims=True)
    rank = random.rand(_KERNELS, channels, 1).argsort(1)
    weights *= rank < 1 + np.arange(_KERNELS)[:, None, None] % _CHANNELS_PER_KERNEL
    weights /= np.linalg.norm(weights, axis=(1, 2), keepdims=True)
    return weights.reshape(_KERNELS, -1).astype(np.float32)


def _statistics(
    windows: np.ndarray, outline: np.ndarray, spread: np.ndarray, size: np.ndarray, max_lag: int
) -> np.ndarray:
    """Statistics of each channel, the most telling first: many channels get only the first few."""
    count, channels, steps = windows.shape
    mean = windows.mean(-1)
    mean[np.abs(mean) < 1e-6 * spread] = 0  # windows that came centred differ only by rounding
    ranked = np.sort(outline)[..., np.round(_QUANTILES * (steps - 1)).astype(int)]
    quantiles = np.moveaxis(ranked, -1, 0)
    jerk = spread * _rms(np.diff(outline, prepend=outline[..., :1]))
    squares = outline * outline
    edges = np.linspace(0, steps, _SEGMENTS + 1).astype(int)
    lags = np.arange(_LAGS) + np.geomspace(1, max_lag - _LAGS + 1, _LAGS).round().astype(int)
    rows = [
        mean,
        spread**0.5,
        jerk**0.5,
        _dot(outline, np.roll(outline, 1, axis=1)) / steps,
        *(mean + spread * quantiles),
        *(outline[..., a : max(b, a + 1)].mean(-1) for a, b in pairwise(edges)),
        _dot(squares, outline) / steps,
        np.log1p(_dot(squares, squares) / steps),
        _ratio(spread, size),
        spread,
        spread**0.25,
        jerk,
        *np.moveaxis(_band_energies(outline) ** 0.125, -1, 0),
        *quantiles,
        *(_dot(outline[..., lag:], outline[..., :-lag]) / max(steps - lag, 1) for lag in lags),
    ]
    return np.stack(rows[: max(2, _STATISTICS // channels)], axis=1).reshape(count, -1)


def _band_energies(outline: np.ndarray) -> np.ndarray:
    """Energy in bands that widen from one cycle per window to the highest frequency."""
    steps = outline.shape[-1]
    length = max(steps, 4 * _BANDS)
    power = np.abs(np.fft.rfft(outline * np.hanning(steps), length)) ** 2 / (steps * length)
    widening = np.geomspace(1, length // 2 - _BANDS + 1, _BANDS + 1)[:-1].round().astype(int)
    return np.add.reduceat(power, np.arange(_BANDS) + widening, axis=-1) + 1e-10


def _dot(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.einsum("nkt,nkt->nk", left, right)


def _rms(values: np.ndarray, axis: int = -1) -> np.ndarray:
    return np.sqrt(np.square(values).mean(axis))


def _ratio(values: np.ndarray, scale: np.ndarray) -> np.ndarray:
    return values / np.where(scale > 0, scale, 1)

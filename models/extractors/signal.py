"""The default for signals: seeded random dilated convolutions and plain statistics.

After ROCKET (Dempster et al., 2020), but with nothing fitted to data, so that every device
computes the same function. Another unit or offset only scales or shifts each feature, and the
feature scaling that devices agree on undoes that.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from itertools import islice, product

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
    count = len(windows)
    centred = windows - windows[..., :1]  # exactly zero for a constant channel
    centred -= _mean(centred)[..., None]
    spread = _rms(centred)
    size = _rms(spread)[:, None]
    outline = _ratio(centred, spread[..., None]).astype(np.float32)  # each channel to scale 1
    motion = _ratio(centred, size[..., None]).astype(np.float32)  # channels keep their proportions
    magnitude = _rms(motion, axis=1)[:, None]
    with_magnitude = np.concatenate([outline, magnitude - _mean(magnitude)[..., None]], 1)

    # By window, dilation, bank, and then strength or asymmetry.
    responses = np.empty((count, _DILATIONS, 2, 2, _KERNELS), np.float32)
    strength, responses[:, :, 0, 1] = _convolve(motion, max_dilation, smooth=True)
    responses[:, :, 0, 0] = np.sqrt(np.sqrt(strength * size[..., None]))
    strength, responses[:, :, 1, 1] = _convolve(with_magnitude, max_dilation, smooth=False)
    responses[:, :, 1, 0] = strength**0.5
    statistics = _statistics(windows, outline, spread, size, 8 * max_dilation)
    return np.concatenate([statistics, responses.reshape(count, -1)], axis=1, dtype=np.float32)


def _convolve(
    signal: np.ndarray, max_dilation: int, *, smooth: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Each kernel's mean absolute response, and how far its energy leans to the positive side."""
    count, channels, steps = signal.shape
    reach, dilations = _TAPS // 2 * max_dilation, _dilations(max_dilation)
    stretches = _stretches(signal.take(_reflected(steps, reach), axis=-1), steps)
    kernels, size = _banks(channels, max_dilation, smooth), max(1, _STEPS_AT_ONCE // 8 // steps)
    sums = np.zeros((3, count, _DILATIONS, _KERNELS))
    for row, first in product(range(0, count, size), range(0, steps, _STEPS_AT_ONCE)):
        some = stretches[row : row + size, ..., first : first + _STEPS_AT_ONCE]
        taps = np.empty((len(some), _DILATIONS, channels, _TAPS, some.shape[-1]), np.float32)
        for index, dilation in enumerate(dilations):
            taps[:, index] = some[:, :, reach - _TAPS // 2 * dilation :: dilation][:, :, :_TAPS]
        response = kernels @ taps.reshape(len(some), _DILATIONS, -1, some.shape[-1])
        absolute, own = np.abs(response), sums[:, row : row + size]
        own[0] += absolute @ np.ones(absolute.shape[-1], np.float32)
        own[1] += _dot(response, absolute)
        own[2] += _dot(response, response)
    absolute, signed_energy, energy = sums / steps
    return absolute, signed_energy / (energy + 1e-8)  # rounding noise has no side


def _stretches(padded: np.ndarray, steps: int) -> np.ndarray:
    """For each place in the padding, the stretch that begins there. A view, and a cheap one."""
    shape = (*padded.shape[:-1], padded.shape[-1] - steps + 1, steps)
    return np.ndarray(shape, padded.dtype, padded, 0, (*padded.strides, padded.itemsize))


@cache
def _dilations(largest: int) -> list[int]:
    return np.geomspace(1, largest, _DILATIONS).round().astype(int).tolist()


@lru_cache(maxsize=4)
def _reflected(steps: int, reach: int) -> np.ndarray:
    return np.pad(np.arange(steps), reach, mode="reflect")


@cache
def _banks(channels: int, max_dilation: int, smooth: bool) -> np.ndarray:
    return np.stack([_kernels(channels, own, smooth) for own in _dilations(max_dilation)])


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
    _, channels, steps = windows.shape
    mean = _mean(windows)
    mean[np.abs(mean) < 1e-6 * spread] = 0  # windows that came centred differ only by rounding
    ranks, firsts, lengths = _places(steps)
    quantiles = np.sort(outline)[..., ranks].transpose(2, 0, 1)
    changes = np.zeros(outline.shape, np.float32)
    np.subtract(outline[..., 1:], outline[..., :-1], out=changes[..., 1:])
    jerk = spread * _rms(changes)
    squares = outline * outline

    def rows() -> Iterator[np.ndarray]:
        yield from (mean, spread**0.5, jerk**0.5)
        yield _dot(outline, outline[:, np.arange(-1, channels - 1)]) / steps
        yield from mean + spread * quantiles
        yield from (np.add.reduceat(outline, firsts, -1) / lengths).transpose(2, 0, 1)
        yield _dot(squares, outline) / steps
        yield np.log1p(_dot(squares, squares) / steps)
        yield from (_ratio(spread, size), spread, spread**0.25, jerk)
        yield from (_band_energies(outline) ** 0.125).transpose(2, 0, 1)
        yield from quantiles
        yield from _autocorrelations(outline, max_lag).transpose(2, 0, 1)

    wanted = list(islice(rows(), max(2, _STATISTICS // channels)))
    return np.concatenate(wanted, axis=1)


def _autocorrelations(outline: np.ndarray, max_lag: int) -> np.ndarray:
    steps = outline.shape[-1]
    lags, overlaps = _lags(max_lag, steps)
    padded = np.zeros((*outline.shape[:-1], steps + lags[-1]), np.float32)
    padded[..., :steps] = outline
    later = _stretches(padded, steps)
    products = np.zeros((*outline.shape[:-1], _LAGS, 1), np.float32)
    for first in range(0, steps, _STEPS_AT_ONCE):
        part = slice(first, first + _STEPS_AT_ONCE)
        products += later[:, :, lags, part] @ outline[..., part, None]
    return products[..., 0] / overlaps


def _band_energies(outline: np.ndarray) -> np.ndarray:
    """Energy in bands that widen from one cycle per window to the highest frequency."""
    steps = outline.shape[-1]
    taper, length, firsts = _bands(steps)
    spectrum = np.fft.rfft(outline * taper, length)
    power = (np.square(spectrum.real) + np.square(spectrum.imag)) / (steps * length)
    return np.add.reduceat(power, firsts, axis=-1) + 1e-10


@lru_cache(maxsize=4)
def _places(steps: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Of the quantiles among the sorted steps; and the segments' first steps and lengths."""
    edges = np.linspace(0, steps, _SEGMENTS + 1).astype(int)
    lengths = np.diff(edges).clip(1).astype(np.float32)
    return np.round(_QUANTILES * (steps - 1)).astype(int), edges[:-1], lengths


@lru_cache(maxsize=4)
def _bands(steps: int) -> tuple[np.ndarray, int, np.ndarray]:
    length = max(steps, 4 * _BANDS)
    widening = np.geomspace(1, length // 2 - _BANDS + 1, _BANDS + 1)[:-1].round().astype(int)
    return np.hanning(steps), length, np.arange(_BANDS) + widening


@lru_cache(maxsize=4)
def _lags(longest: int, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """And the number of steps that overlap at each."""
    widening = np.geomspace(1, longest - _LAGS + 1, _LAGS).round().astype(int)
    lags = np.minimum(np.arange(_LAGS) + widening, steps)
    return lags, np.maximum(steps - lags, 1).astype(np.float32)


def _dot(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return (left[..., None, :] @ right[..., None])[..., 0, 0]


def _mean(values: np.ndarray, axis: int = -1) -> np.ndarray:
    """For one window, `mean` would spend most of its time on its arguments."""
    return np.add.reduce(values, axis) / values.shape[axis]


def _rms(values: np.ndarray, axis: int = -1) -> np.ndarray:
    return np.sqrt(_mean(np.square(values), axis))


def _ratio(values: np.ndarray, scale: np.ndarray) -> np.ndarray:
    return values / (scale + (scale == 0))

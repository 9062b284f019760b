"""Exact discrete Gaussian noise, from the operating system's randomness.

It is Karney's rejection sampler (2016), with the coins of Canonne, Kamath and Steinke (2020). Only
integers are compared, so no rounding shapes the noise.
"""

from collections.abc import Callable
from os import urandom

import numpy as np

MAX_DEVIATION = 2**31 - 1  # twice its square must fit 63 bits

_CHUNK = 1 << 16


def discrete_gaussian(deviation: int, count: int) -> np.ndarray:
    """Integers x, each with a chance in proportion to exp(-x² / 2 deviation²)."""
    if not 0 < deviation <= MAX_DEVIATION:
        raise ValueError(f"noise of deviation {deviation} cannot be drawn")
    draws, done = np.empty(count, np.int64), 0
    while done < count:
        new = _accepted(deviation, min(_CHUNK, 2 * (count - done) + 16))[: count - done]
        draws[done : done + len(new)] = new
        done += len(new)
    return draws


def _accepted(deviation: int, tries: int) -> np.ndarray:
    """With deviation s and |x| = ks + j, the exponent is k/2 + k(k-1)/2 + kj/s + j²/2s²."""
    k, going = np.zeros(tries, np.int64), np.arange(tries)
    while len(going := going[_decays(np.ones(len(going), np.int64), 2)]):
        k[going] += 1
    k = k[_all_of(k * (k - 1) // 2, lambda rows: _decays(np.ones(len(rows), np.int64), 1))]
    j = _below(deviation, len(k))
    kept = _all_of(k, lambda rows: _decays(j[rows], deviation)) & _decays(j * j, 2 * deviation**2)
    size = (k * deviation + j)[kept]
    negative = _below(2, len(size)) == 1
    return np.where(negative, -size, size)[~negative | (size > 0)]  # or 0 would count twice


def _all_of(times: np.ndarray, coin: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Whether each row's coin comes up true so many times in a row."""
    alive, rows, done = np.ones(len(times), bool), np.flatnonzero(times), 0
    while len(rows):
        alive[rows] = won = coin(rows)
        done += 1
        rows = rows[won & (times[rows] > done)]
    return alive


def _decays(numerators: np.ndarray, denominator: int) -> np.ndarray:
    """True with chance exp(-numerator / denominator), for fractions from 0 to 1."""
    result, rows, turn = np.ones(len(numerators), bool), np.arange(len(numerators)), 1
    while len(rows):
        rows = rows[_below(denominator, len(rows)) < numerators[rows]]
        rows = rows[_below(turn, len(rows)) == 0]
        result[rows] = turn % 2 == 0
        turn += 1
    return result


def _below(bound: int, count: int) -> np.ndarray:
    """Uniform integers. Words past the last whole multiple of `bound` are drawn again."""
    if bound == 1 or not count:
        return np.zeros(count, np.int64)
    size = 1 if bound <= 16 else 4 if bound < 2**28 else 8
    words = np.frombuffer(urandom(count * size), f"u{size}")
    word, span = words.dtype.type, 256**size
    draws = (words % word(bound)).astype(np.int64)
    again = np.flatnonzero(words > word(span - span % bound - 1))
    draws[again] = _below(bound, len(again))
    return draws

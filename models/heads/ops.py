"""The few operations that numpy and torch spell differently, here in numpy."""

import math
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any  # of numpy or torch

LAYER_NORM_EPSILON = 1e-5


def softmax(scores: np.ndarray, axis: int = -1) -> np.ndarray:
    """Importing scipy's would take longer than a first prediction does."""
    powers = np.exp(scores - scores.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


class Ops:
    """Each layer that is asked for takes the next of the flat `weights`."""

    xp: ModuleType = np  # for what both libraries spell alike

    def __init__(self, weights: np.ndarray) -> None:
        self._rest = weights

    def linear(self, inputs: int, outputs: int, *, bias: bool = True) -> Callable[[Array], Array]:
        weight, offset = self._take(outputs, inputs).T, self._take(outputs) if bias else 0
        return lambda x: (x.reshape(-1, inputs) @ weight + offset).reshape(*x.shape[:-1], outputs)

    def matrix(self, rows: int, columns: int, initial: float) -> Callable[[Array], Array]:
        """A learned matrix. Called with a batch, it has a shape that broadcasts over that."""
        matrix = self._take(rows, columns)
        return lambda _: matrix

    def adopt(self, head: Any) -> Any:
        """A head that is written in torch."""
        from models.heads.torch_ops import OnArrays

        return OnArrays(head, self._take(sum(p.numel() for p in head.parameters())))

    def relu(self, x: Array) -> Array:
        return np.maximum(x, 0)

    def sigmoid(self, x: Array) -> Array:
        return (1 + np.tanh(x / 2)) / 2

    def layer_norm(self, x: Array) -> Array:
        """Over the last axis, without weights."""
        centred = x - x.mean(-1, keepdims=True)
        return centred / np.sqrt(np.square(centred).mean(-1, keepdims=True) + LAYER_NORM_EPSILON)

    def masked_softmax(self, scores: Array, allowed: Array, axis: int) -> Array:
        """Exactly zero where not allowed. A finite penalty, unlike -inf, never gives NaN."""
        return softmax(np.where(allowed, scores, np.finfo(scores.dtype).min / 2), axis)

    def split(self, x: Array, parts: int) -> Sequence[Array]:
        """The last axis, in equal parts."""
        return np.split(x, parts, -1)

    def permuted(self, x: Array, *axes: int) -> Array:
        return x.transpose(axes)

    def contiguous(self, x: Array) -> Array:
        return np.ascontiguousarray(x)

    def cast(self, x: Array, like: Array) -> Array:
        return x.astype(like.dtype)

    def eye(self, size: int, like: Array) -> Array:
        return np.eye(size, dtype=like.dtype)

    def constant(self, x: Array) -> Array:
        """`x`, with no gradient through it."""
        return x

    def _take(self, *shape: int) -> np.ndarray:
        size = math.prod(shape)
        taken, self._rest = self._rest[:size], self._rest[size:]
        return taken.reshape(shape)

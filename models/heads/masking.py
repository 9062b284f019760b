"""Masked building blocks that the heads share."""

import math

from models.heads.ops import Array, Ops

ATTENTION_HEADS = 4


def merged(x: Array, first: int, count: int = 2) -> Array:
    """`count` axes from `first` on as one."""
    shape, end = x.shape, first + count
    return x.reshape(-1, *shape[1:first], math.prod(shape[first:end]), *shape[end:])


def shares(ops: Ops, present: Array, like: Array) -> Array:
    """Equal weights that add up to one over the present entries of the last axis."""
    weights = ops.cast(present, like)
    return weights / weights.sum(-1, keepdims=True).clip(min=1)


def mean_over_modalities(ops: Ops, tokens: Array, present: Array) -> Array:
    """Average the present modalities, and lay their tokens side by side."""
    return (merged(tokens, 2) * shares(ops, present, tokens)[..., None]).sum(1)


def per_token(ops: Ops, present: Array, tokens: Array) -> Array:
    """The presence of each token, with modalities and tokens on one axis."""
    return merged(ops.xp.broadcast_to(present[..., None], tokens.shape[:3]), 1)


def attend(ops: Ops, queries: Array, keys: Array, values: Array, allowed: Array) -> Array:
    """Multi-head attention. `allowed` broadcasts to samples by queries by keys.

    There are only a few tokens. With the samples on the last axis the processor vectorises
    over them, which beats thousands of tiny matrix products.
    """
    count, width = queries.shape[1:]
    depth = width // ATTENTION_HEADS
    queries, keys, values = (
        ops.contiguous(ops.permuted(part, 1, 2, 0)).reshape(count, ATTENTION_HEADS, depth, -1)
        for part in (queries, keys, values)
    )
    scores = (queries[:, None] * keys).sum(-2, keepdims=True) * depth**-0.5
    weights = ops.masked_softmax(scores, ops.permuted(allowed, 1, 2, 0)[:, :, None, None], 1)
    return ops.permuted((weights * values).sum(1).reshape(count, width, -1), 2, 0, 1)

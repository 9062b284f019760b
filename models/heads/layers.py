"""Masked building blocks that the heads share."""

import torch
from torch import Tensor

ATTENTION_HEADS = 4


def masked_softmax(scores: Tensor, allowed: Tensor) -> Tensor:
    """Softmax over the last axis. The least finite value, unlike -inf, never gives NaN."""
    return torch.where(allowed, scores, torch.finfo(scores.dtype).min).softmax(-1)


def shares(present: Tensor, dtype: torch.dtype) -> Tensor:
    """Equal weights that add up to one over the present entries of the last axis."""
    weights = present.to(dtype)
    return weights / weights.sum(-1, keepdim=True).clamp(min=1)


def mean_over_modalities(tokens: Tensor, present: Tensor) -> Tensor:
    """Average the present modalities, and lay their tokens side by side."""
    return (tokens.flatten(2) * shares(present, tokens.dtype).unsqueeze(-1)).sum(1)


def per_token(present: Tensor, tokens: Tensor) -> Tensor:
    """The presence of each token, with modalities and tokens on one axis."""
    return present.unsqueeze(-1).expand(-1, -1, tokens.shape[2]).flatten(1)


def attend(queries: Tensor, keys: Tensor, values: Tensor, allowed: Tensor) -> Tensor:
    """Multi-head attention. `allowed` broadcasts to samples by queries by keys."""
    queries, keys, values = (
        part.unflatten(-1, (ATTENTION_HEADS, -1)).transpose(1, 2)
        for part in (queries, keys, values)
    )
    scores = queries @ keys.transpose(-1, -2) * queries.shape[-1] ** -0.5
    return (masked_softmax(scores, allowed.unsqueeze(1)) @ values).transpose(1, 2).flatten(2)

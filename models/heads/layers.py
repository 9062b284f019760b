"""Masked building blocks that the heads share."""

import torch
from torch import Tensor, nn

ATTENTION_HEADS = 4


class StackedLinear(nn.Linear):
    """Given a stack of weights, applies each to its own run of the samples."""

    def forward(self, inputs: Tensor) -> Tensor:
        weight, bias = self.weight, self.bias
        if weight.ndim == 2:
            return nn.functional.linear(inputs, weight, bias)
        runs = inputs.reshape(len(weight), -1, self.in_features)
        outputs = runs.bmm(weight.mT) if bias is None else bias[:, None].baddbmm(runs, weight.mT)
        return outputs.view(*inputs.shape[:-1], -1)


def per_sample(matrix: Tensor, samples: int) -> Tensor:
    """A weight matrix, or a stack of them, in a shape that broadcasts over the samples."""
    return matrix if matrix.ndim == 2 else matrix.repeat_interleave(samples // len(matrix), 0)


def masked_softmax(scores: Tensor, allowed: Tensor, axis: int) -> Tensor:
    """Exactly zero where not allowed. A finite penalty, unlike -inf, never gives NaN."""
    return scores.add(~allowed, alpha=torch.finfo(scores.dtype).min / 2).softmax(axis)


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
    """Multi-head attention. `allowed` broadcasts to samples by queries by keys.

    There are only a few tokens. With the samples on the last axis the processor vectorises
    over them, which beats thousands of tiny matrix products.
    """
    queries, keys, values = (
        part.permute(1, 2, 0).contiguous().unflatten(1, (ATTENTION_HEADS, -1))
        for part in (queries, keys, values)
    )
    scores = (queries.unsqueeze(1) * keys).sum(-2, keepdim=True) * queries.shape[-2] ** -0.5
    weights = masked_softmax(scores, allowed.permute(1, 2, 0)[:, :, None, None], 1)
    return (weights * values).sum(1).flatten(1, 2).permute(2, 0, 1)

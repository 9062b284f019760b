"""`Ops` in torch, where the weights may be those of a stack of devices."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from models.heads import TokenShape
from models.heads.ops import LAYER_NORM_EPSILON, Ops


class Head(nn.Module):
    """The base of a head that is written in torch, and so needs torch to predict.

    Devices train as one stack under `torch.func.vmap`, so it uses masks instead of
    branching on data, draws no random numbers and updates no buffers.
    """

    def __init__(self, shape: TokenShape) -> None:
        super().__init__()
        self.fused_width = shape.tokens * shape.width

    def forward(self, tokens: Tensor, present: Tensor) -> tuple[Tensor, Tensor | None]:
        """As `PortableHead.__call__`."""
        raise NotImplementedError


class OnArrays:
    """A `Head` with fixed weights, between numpy layers."""

    def __init__(self, head: Head, weights: np.ndarray) -> None:
        self._head, self.fused_width = head.eval(), head.fused_width
        nn.utils.vector_to_parameters(torch.tensor(weights), head.parameters())

    @torch.no_grad()
    def __call__(self, tokens: np.ndarray, present: np.ndarray) -> tuple[np.ndarray, None]:
        return self._head(torch.tensor(tokens), torch.tensor(present))[0].numpy(), None


class StackedLinear(nn.Linear):
    """Given a stack of weights, applies each to its own run of the samples."""

    def forward(self, inputs: Tensor) -> Tensor:
        weight, bias = self.weight, self.bias
        if weight.ndim == 2:
            return nn.functional.linear(inputs, weight, bias)
        runs = inputs.reshape(len(weight), -1, self.in_features)
        outputs = runs.bmm(weight.mT) if bias is None else bias[:, None].baddbmm(runs, weight.mT)
        return outputs.view(*inputs.shape[:-1], -1)


class StackedMatrix(nn.Module):
    """Given a stack of matrices, repeats each for its own run of the samples."""

    def __init__(self, initial: Tensor) -> None:
        super().__init__()
        self.matrix = nn.Parameter(initial)

    def forward(self, batch: Tensor) -> Tensor:
        matrix = self.matrix
        if matrix.ndim == 2:
            return matrix
        return matrix.repeat_interleave(batch.shape[0] // len(matrix), 0)


class TorchOps(Ops):
    """Each layer that is asked for is new, and joins `layers`."""

    xp = torch

    def __init__(self) -> None:
        self.layers = nn.ModuleList()

    def linear(self, inputs: int, outputs: int, *, bias: bool = True) -> nn.Module:
        return self.adopt(StackedLinear(inputs, outputs, bias))

    def matrix(self, rows: int, columns: int, initial: float) -> nn.Module:
        return self.adopt(StackedMatrix(torch.full((rows, columns), float(initial))))

    def adopt(self, head: Any) -> Any:
        self.layers.append(head)
        return head

    def relu(self, x: Tensor) -> Tensor:
        return x.relu()

    def sigmoid(self, x: Tensor) -> Tensor:
        return x.sigmoid()

    def layer_norm(self, x: Tensor) -> Tensor:
        return nn.functional.layer_norm(x, x.shape[-1:], eps=LAYER_NORM_EPSILON)

    def masked_softmax(self, scores: Tensor, allowed: Tensor, axis: int) -> Tensor:
        return scores.add(~allowed, alpha=torch.finfo(scores.dtype).min / 2).softmax(axis)

    def split(self, x: Tensor, parts: int) -> Sequence[Tensor]:
        return x.chunk(parts, -1)

    def permuted(self, x: Tensor, *axes: int) -> Tensor:
        return x.permute(axes)

    def contiguous(self, x: Tensor) -> Tensor:
        return x.contiguous()

    def cast(self, x: Tensor, like: Tensor) -> Tensor:
        return x.to(like.dtype)

    def eye(self, size: int, like: Tensor) -> Tensor:
        return torch.eye(size, dtype=like.dtype, device=like.device)

    def constant(self, x: Tensor) -> Tensor:
        return x.detach()

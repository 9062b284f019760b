"""The heads that the two papers compare with."""

import torch
from torch import Tensor, nn

from models.heads import Head, TokenShape
from models.heads.layers import (
    StackedLinear,
    masked_softmax,
    mean_over_modalities,
    per_sample,
    shares,
)


class Concat(Head):
    """All tokens side by side."""

    stacks_itself = True

    def __init__(self, shape: TokenShape) -> None:
        super().__init__(shape)
        self.fused_width *= shape.modalities

    def forward(self, tokens: Tensor, present: Tensor) -> tuple[Tensor, None]:
        return tokens.flatten(1), None


class AttentionPooling(Head):
    """A learned weighted mean of the present modalities."""

    stacks_itself = True

    def __init__(self, shape: TokenShape) -> None:
        super().__init__(shape)
        self.scores = nn.Sequential(
            StackedLinear(shape.width, shape.width),
            nn.Tanh(),
            StackedLinear(shape.width, 1, bias=False),
        )

    def forward(self, tokens: Tensor, present: Tensor) -> tuple[Tensor, None]:
        weights = masked_softmax(self.scores(tokens), present[:, :, None, None], 1)
        return (tokens * weights).sum(1).flatten(1), None


class Gated(Head):
    """An adaptation of FedInMM: learned gates rescale the present modalities."""

    stacks_itself = True

    def __init__(self, shape: TokenShape) -> None:
        super().__init__(shape)
        self.gates = StackedLinear(shape.modalities * self.fused_width, shape.modalities)

    def forward(self, tokens: Tensor, present: Tensor) -> tuple[Tensor, None]:
        gates = 2 * self.gates(tokens.flatten(1)).sigmoid()
        return mean_over_modalities(tokens * gates[:, :, None, None], present), None


class AutoencoderFill(Head):
    """An adaptation of AutoFed: an autoencoder fills absent modalities in from the others."""

    stacks_itself = True

    def __init__(self, shape: TokenShape) -> None:
        super().__init__(shape)
        self.encoder = StackedLinear(self.fused_width, shape.width)
        self.targets = nn.Parameter(torch.zeros(shape.modalities, shape.width))
        self.decoder = StackedLinear(shape.width, self.fused_width)
        self.fused_width *= shape.modalities

    def forward(self, tokens: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
        real = tokens.flatten(2)
        itself = torch.eye(real.shape[1], device=real.device) > 0
        others = present.unsqueeze(1) & ~itself
        codes = shares(others, real.dtype) @ self.encoder(real)
        guesses = self.decoder((codes + per_sample(self.targets, real.shape[0])).tanh())
        errors = (guesses - real.detach()).square().mean(-1)
        loss = (errors * shares(present & others.any(-1), real.dtype)).sum(-1)
        return torch.where(present.unsqueeze(-1), real, guesses).flatten(1), loss

"""The hypergraph head of FedHyperM."""

import torch
from torch import Tensor, nn

from models.heads import Head, TokenShape
from models.heads.layers import (
    StackedLinear,
    attend,
    mean_over_modalities,
    per_sample,
    per_token,
    shares,
)

L1_WEIGHT = 0.3
L2_WEIGHT = 0.5


def reconstruction_loss(nodes: Tensor, coefficients: Tensor, present: Tensor) -> Tensor:
    """Per sample, the mean over present anchors of squared error + 0.3 L1 + 0.5 squared L2."""
    error = (nodes - coefficients @ nodes).square().sum(-1)
    size = (L1_WEIGHT * coefficients.abs() + L2_WEIGHT * coefficients.square()).sum(-1)
    return ((error + size) * shares(present, nodes.dtype)).sum(-1)


class Hypergraph(Head):
    """Each token is a node. Its hyperedge holds the nodes that help to rebuild it."""

    stacks_itself = True

    def __init__(self, shape: TokenShape) -> None:
        super().__init__(shape)
        nodes = shape.modalities * shape.tokens
        self.coefficients = nn.Parameter(torch.full((nodes, nodes), 1 / nodes))
        self.queries = StackedLinear(shape.width, shape.width)
        self.keys_and_values = StackedLinear(shape.width, 2 * shape.width)
        self.output = StackedLinear(shape.width, shape.width, bias=False)

    def forward(self, tokens: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
        nodes, mask = tokens.flatten(1, 2), per_token(present, tokens)
        itself = torch.eye(nodes.shape[1], dtype=nodes.dtype, device=nodes.device)
        pairs = mask.unsqueeze(1) & mask.unsqueeze(2)
        coefficients = per_sample(self.coefficients, nodes.shape[0]) * (1 - itself) * pairs
        # Tokens are layer-normalised, so this gives unit length, and shrinking cannot pay.
        loss = reconstruction_loss(nodes * nodes.shape[-1] ** -0.5, coefficients, mask)

        incidence = coefficients.relu() + itself  # hyperedges by nodes
        hyperedges = incidence / incidence.sum(-1, keepdim=True) @ nodes
        keys, values = self.keys_and_values(hyperedges).chunk(2, -1)
        update = attend(self.queries(nodes), keys, values, incidence.transpose(1, 2) > 0)
        return mean_over_modalities(tokens + self.output(update).view_as(tokens), present), loss

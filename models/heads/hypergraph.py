"""The hypergraph head of FedHyperM."""

from models.heads import PortableHead, TokenShape
from models.heads.masking import attend, mean_over_modalities, merged, per_token, shares
from models.heads.ops import Array, Ops

L1_WEIGHT = 0.3
L2_WEIGHT = 0.5


def reconstruction_loss(ops: Ops, nodes: Array, coefficients: Array, present: Array) -> Array:
    """Per sample, the mean over present anchors of squared error + 0.3 L1 + 0.5 squared L2."""
    error = ((nodes - coefficients @ nodes) ** 2).sum(-1)
    size = (L1_WEIGHT * abs(coefficients) + L2_WEIGHT * coefficients**2).sum(-1)
    return ((error + size) * shares(ops, present, nodes)).sum(-1)


class Hypergraph(PortableHead):
    """Each token is a node. Its hyperedge holds the nodes that help to rebuild it."""

    def __init__(self, shape: TokenShape, ops: Ops) -> None:
        super().__init__(shape, ops)
        nodes = shape.modalities * shape.tokens
        self.coefficients = ops.matrix(nodes, nodes, 1 / nodes)
        self.queries = ops.linear(shape.width, shape.width)
        self.keys_and_values = ops.linear(shape.width, 2 * shape.width)
        self.output = ops.linear(shape.width, shape.width, bias=False)

    def __call__(self, tokens: Array, present: Array) -> tuple[Array, Array]:
        ops = self.ops
        nodes, mask = merged(tokens, 1), per_token(ops, present, tokens)
        itself, pairs = ops.eye(nodes.shape[1], nodes), mask[:, None] & mask[..., None]
        coefficients = self.coefficients(nodes) * (1 - itself) * pairs
        # Tokens are layer-normalised, so this gives unit length, and shrinking cannot pay.
        loss = reconstruction_loss(ops, nodes * nodes.shape[-1] ** -0.5, coefficients, mask)

        incidence = ops.relu(coefficients) + itself  # hyperedges by nodes
        hyperedges = incidence / incidence.sum(-1, keepdims=True) @ nodes
        keys, values = ops.split(self.keys_and_values(hyperedges), 2)
        update = attend(ops, self.queries(nodes), keys, values, incidence.swapaxes(1, 2) > 0)
        fused = tokens + self.output(update).reshape(tokens.shape)
        return mean_over_modalities(ops, fused, present), loss

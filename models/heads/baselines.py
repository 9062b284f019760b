"""The heads that the two papers compare with."""

from models.heads import PortableHead, TokenShape
from models.heads.masking import mean_over_modalities, merged, shares
from models.heads.ops import Array, Ops


class Concat(PortableHead):
    """All tokens side by side."""

    def __init__(self, shape: TokenShape, ops: Ops) -> None:
        super().__init__(shape, ops)
        self.fused_width *= shape.modalities

    def __call__(self, tokens: Array, present: Array) -> tuple[Array, None]:
        return merged(tokens, 1, 3), None


class AttentionPooling(PortableHead):
    """A learned weighted mean of the present modalities."""

    def __init__(self, shape: TokenShape, ops: Ops) -> None:
        super().__init__(shape, ops)
        self.hidden = ops.linear(shape.width, shape.width)
        self.scores = ops.linear(shape.width, 1, bias=False)

    def __call__(self, tokens: Array, present: Array) -> tuple[Array, None]:
        scores = self.scores(self.ops.xp.tanh(self.hidden(tokens)))
        weights = self.ops.masked_softmax(scores, present[:, :, None, None], 1)
        return merged((tokens * weights).sum(1), 1), None


class Gated(PortableHead):
    """An adaptation of FedInMM: learned gates rescale the present modalities."""

    def __init__(self, shape: TokenShape, ops: Ops) -> None:
        super().__init__(shape, ops)
        self.gates = ops.linear(shape.modalities * self.fused_width, shape.modalities)

    def __call__(self, tokens: Array, present: Array) -> tuple[Array, None]:
        gates = 2 * self.ops.sigmoid(self.gates(merged(tokens, 1, 3)))
        return mean_over_modalities(self.ops, tokens * gates[:, :, None, None], present), None


class AutoencoderFill(PortableHead):
    """An adaptation of AutoFed: an autoencoder fills absent modalities in from the others."""

    def __init__(self, shape: TokenShape, ops: Ops) -> None:
        super().__init__(shape, ops)
        self.targets = ops.matrix(shape.modalities, shape.width, 0)
        self.encoder = ops.linear(self.fused_width, shape.width)
        self.decoder = ops.linear(shape.width, self.fused_width)
        self.fused_width *= shape.modalities

    def __call__(self, tokens: Array, present: Array) -> tuple[Array, Array]:
        ops, real = self.ops, merged(tokens, 2)
        others = present[:, None] & (ops.eye(real.shape[1], real) == 0)
        codes = shares(ops, others, real) @ self.encoder(real)
        guesses = self.decoder(ops.xp.tanh(codes + self.targets(real)))
        errors = ((guesses - ops.constant(real)) ** 2).mean(-1)
        loss = (errors * shares(ops, present & others.any(-1), real)).sum(-1)
        return merged(ops.xp.where(present[..., None], real, guesses), 1), loss

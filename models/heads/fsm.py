"""FSM, from Yin et al. (Neural Networks, 2025)."""

from models.heads import PortableHead, TokenShape
from models.heads.masking import attend, mean_over_modalities, merged, per_token, shares
from models.heads.ops import Array, Ops


class FSM(PortableHead):
    """Adds a pooled path and a self-attention path to the tokens. Both are masked."""

    def __init__(self, shape: TokenShape, ops: Ops) -> None:
        super().__init__(shape, ops)
        # One layer gives the pooled path's input and the queries, keys and values.
        self.inputs = ops.linear(shape.width, 4 * shape.width)
        self.pooled_output = ops.linear(shape.width, shape.width)
        self.attention_output = ops.linear(shape.width, shape.width, bias=False)

    def __call__(self, tokens: Array, present: Array) -> tuple[Array, None]:
        ops = self.ops
        mask = per_token(ops, present, tokens)
        hidden, queries, keys, values = ops.split(self.inputs(merged(tokens, 1)), 4)

        pooled = shares(ops, mask, tokens)[..., None] * ops.xp.tanh(ops.contiguous(hidden))
        pooled = ops.layer_norm(self.pooled_output(pooled.sum(1, keepdims=True)))
        attended = self.attention_output(attend(ops, queries, keys, values, mask[:, None]))

        fused = tokens + (attended + pooled).reshape(tokens.shape)
        return mean_over_modalities(ops, fused, present), None

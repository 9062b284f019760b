"""FSM, from Yin et al. (Neural Networks, 2025)."""

from torch import Tensor, nn

from models.heads import Head, TokenShape
from models.heads.layers import StackedLinear, attend, mean_over_modalities, per_token, shares


class FSM(Head):
    """Adds a pooled path and a self-attention path to the tokens. Both are masked."""

    stacks_itself = True

    def __init__(self, shape: TokenShape) -> None:
        super().__init__(shape)
        # One layer gives the pooled path's input and the queries, keys and values.
        self.inputs = StackedLinear(shape.width, 4 * shape.width)
        self.pooled_output = StackedLinear(shape.width, shape.width)
        self.attention_output = StackedLinear(shape.width, shape.width, bias=False)

    def forward(self, tokens: Tensor, present: Tensor) -> tuple[Tensor, None]:
        mask = per_token(present, tokens)
        hidden, queries, keys, values = self.inputs(tokens.flatten(1, 2)).chunk(4, -1)

        pooled = shares(mask, tokens.dtype).unsqueeze(-1) * hidden.contiguous().tanh()
        pooled = pooled.sum(1, keepdim=True)
        pooled = nn.functional.layer_norm(self.pooled_output(pooled), pooled.shape[-1:])
        attended = self.attention_output(attend(queries, keys, values, mask.unsqueeze(1)))

        fused = tokens + (attended + pooled).view_as(tokens)
        return mean_over_modalities(fused, present), None

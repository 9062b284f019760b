"""Heads fuse the tokens of whichever modalities are present into one vector."""

from dataclasses import dataclass

from torch import Tensor, nn

from fedweave_core.plugins import load_plugin

HEADS = {
    "fsm": "models.heads.fsm:FSM",
    "hypergraph": "models.heads.hypergraph:Hypergraph",
    "attention": "models.heads.baselines:AttentionPooling",
    "concat": "models.heads.baselines:Concat",
    "gated": "models.heads.baselines:Gated",
    "autoencoder": "models.heads.baselines:AutoencoderFill",
}


@dataclass(frozen=True)
class TokenShape:
    """Each of `modalities` arrives as `tokens` vectors of `width`."""

    modalities: int
    tokens: int
    width: int


class Head(nn.Module):
    """The base of every head.

    Devices train as one stack under `torch.func.vmap`, so a head uses masks instead of
    branching on data, draws no random numbers and updates no buffers.
    """

    # True if all weights are used through `layers.StackedLinear` or `layers.per_sample`. The
    # devices' batches are then joined into one, which saves vmap's overhead.
    stacks_itself = False

    def __init__(self, shape: TokenShape) -> None:
        super().__init__()
        self.fused_width = shape.tokens * shape.width

    def forward(self, tokens: Tensor, present: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return the fused vectors and, if the head has one, its own loss per sample.

        `tokens` is samples by modalities by tokens by width, and zero where absent.
        `present` is a boolean of samples by modalities.
        """
        raise NotImplementedError


def make_head(name: str, shape: TokenShape) -> Head:
    """A built-in head or a plug-in."""
    return load_plugin("head", name, HEADS)(shape)

"""Heads fuse the tokens of whichever modalities are present into one vector."""

import pkgutil
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from fedweave_core.plugins import load_plugin
from models.compute import needs_torch
from models.heads.ops import Array, Ops

if TYPE_CHECKING:
    from models.heads.torch_ops import Head

__all__ = ["HEADS", "Head", "PortableHead", "TokenShape", "is_portable", "load_head", "make_head"]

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


class PortableHead:
    """A head that trains with torch and predicts with numpy, from the same code.

    Its weights are stored in the order in which it asks `ops` for them.
    """

    def __init__(self, shape: TokenShape, ops: Ops) -> None:
        self.ops, self.fused_width = ops, shape.tokens * shape.width

    def __call__(self, tokens: Array, present: Array) -> tuple[Array, Array | None]:
        """Return the fused vectors and, if the head has one, its own loss per sample.

        `tokens` is samples by modalities by tokens by width, and zero where absent.
        `present` is a boolean of samples by modalities.
        """
        raise NotImplementedError


def load_head(name: str) -> Any:
    """The class of a built-in head or a plug-in."""
    with needs_torch(
        f"The head '{name}'", "A light device runs the built-in heads, and any `PortableHead`."
    ):
        return load_plugin("head", name, HEADS)


def is_portable(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, PortableHead)


def make_head(name: str, shape: TokenShape, ops: Ops) -> Any:
    kind = load_head(name)
    return kind(shape, ops) if is_portable(kind) else ops.adopt(kind(shape))


def __getattr__(name: str) -> Any:
    if name != "Head":
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    return pkgutil.resolve_name(f"{__name__}.torch_ops:Head")  # only this one needs torch

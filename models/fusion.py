"""The network's arithmetic, once for torch and numpy. `models.network` trains it."""

from collections.abc import Callable, Sequence

import numpy as np

from fedweave_core.protocol.model_spec import ModelSpec
from models.heads import TokenShape, make_head
from models.heads.ops import Array, Ops

MIN_HIDDEN = 64


class Fusion:
    """Everything after the projections: tokens, the head, and the MLP that classifies."""

    def __init__(self, spec: ModelSpec, ops: Ops) -> None:
        self.ops, self.masking, self.columns = ops, spec.masking, list(spec.columns.values())
        self.shape = TokenShape(len(spec.sensors), spec.tokens, spec.width)
        self.head = make_head(spec.head, self.shape, ops)
        self.hidden = ops.linear(self.head.fused_width, _hidden_width(spec))
        self.output = ops.linear(_hidden_width(spec), len(spec.classes))

    def __call__(self, projected: Array, present: Array) -> tuple[Array, Array | None]:
        """Logits and the head's own loss, from samples by modalities by projected features."""
        ops, shape = self.ops, self.shape
        tokens = ops.layer_norm(projected.reshape(-1, shape.modalities, shape.tokens, shape.width))
        if self.masking:
            tokens = tokens * ops.cast(present[:, :, None, None], tokens)
        else:
            present = ops.xp.ones_like(present)
        fused, loss = self.head(tokens, present)
        return self.output(ops.relu(self.hidden(fused))), loss

    def project(
        self, projections: Sequence[Callable[[Array], Array]], features: Array, present: Array
    ) -> Array:
        """The input of a call, from scaled features side by side."""
        features = self.hide_absent(features, present)
        parts = zip(projections, self.columns, strict=True)
        return self.ops.xp.stack([projection(features[:, own]) for projection, own in parts], 1)

    def hide_absent(self, features: Array, present: Array) -> Array:
        """Zero the absent modalities for a head that does not mask them."""
        if self.masking:
            return features
        parts = [features[:, own] * present[:, i : i + 1] for i, own in enumerate(self.columns)]
        return self.ops.xp.concatenate(parts, 1)


def numpy_logits(
    spec: ModelSpec, weights: np.ndarray, features: np.ndarray, present: np.ndarray
) -> np.ndarray:
    """What the network with these flat weights makes of scaled features."""
    if not len(features) or is_silent(spec, weights):
        return np.zeros((len(features), len(spec.classes)), np.float32)
    ops = Ops(weights)
    projections = [ops.linear(s.features, spec.tokens * spec.width) for s in spec.sensors.values()]
    fusion = Fusion(spec, ops)
    return fusion(fusion.project(projections, features, present), present)[0]


def is_silent(spec: ModelSpec, weights: np.ndarray) -> bool:
    """Whether the network adds nothing to the start, as where that won."""
    return not weights[last_layer(spec)].any()


def last_layer(spec: ModelSpec) -> slice:
    """Of the flat weights."""
    return slice(-(_hidden_width(spec) + 1) * len(spec.classes), None)


def _hidden_width(spec: ModelSpec) -> int:
    return max(MIN_HIDDEN, min(2 * len(spec.classes), 512))

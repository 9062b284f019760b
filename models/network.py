"""The trained network, and its weights as one flat array."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap

from fedweave_core.protocol.model_spec import ModelSpec
from models.heads import TokenShape, make_head
from models.heads.layers import StackedLinear

MIN_HIDDEN = 64
PROJECTION_SCALE = 0.3  # training removes little of what the random start adds, so add little


class Fusion(nn.Module):
    """Everything after the projections: tokens, the head, and the MLP that classifies."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.shape = TokenShape(len(spec.sensors), spec.tokens, spec.width)
        self.masking = spec.masking
        self.head = make_head(spec.head, self.shape)
        hidden = max(MIN_HIDDEN, min(2 * len(spec.classes), 512))
        self.hidden = StackedLinear(self.head.fused_width, hidden)
        self.output = StackedLinear(hidden, len(spec.classes))

    def forward(self, projected: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
        """Logits and the head's own loss, from samples by modalities by projected features."""
        tokens = projected.unflatten(-1, (self.shape.tokens, self.shape.width))
        tokens = nn.functional.layer_norm(tokens, tokens.shape[-1:])
        if self.masking:
            tokens = tokens * present[:, :, None, None].to(tokens.dtype)
        else:
            present = torch.ones_like(present)
        fused, loss = self.head(tokens, present)
        logits = self.output(self.hidden(fused).relu())
        return logits, logits.new_zeros(logits.shape[:1]) if loss is None else loss

    def stacked(self, weights: Tensor, projected: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
        """`forward` for several devices, each with its row of flat weights and its own batch."""

        def call(parameters: dict[str, Tensor], *inputs: Tensor) -> tuple[Tensor, Tensor]:
            return functional_call(self, parameters, inputs, tie_weights=False)

        if not self.head.stacks_itself:
            return vmap(call)(unflatten(self, weights), projected, present)
        logits, loss = call(
            unflatten(self, weights), projected.flatten(0, 1), present.flatten(0, 1)
        )
        return logits.view(*present.shape[:2], -1), loss.view(present.shape[:2])


class Network(nn.Module):
    """A linear projection per modality, then `Fusion`."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.columns = spec.columns
        self.projections = nn.ModuleList(
            nn.Linear(sensor.features, spec.tokens * spec.width) for sensor in spec.sensors.values()
        )
        self.fusion = Fusion(spec)

    def forward(self, features: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
        """`features` are scaled and side by side."""
        features = self.hide_absent(features, present)
        parts = zip(self.projections, self.columns.values(), strict=True)
        projected = [projection(features[:, columns]) for projection, columns in parts]
        return self.fusion(torch.stack(projected, 1), present)

    def hide_absent(self, features: Tensor, present: Tensor) -> Tensor:
        """Zero the absent modalities for a head that does not mask them."""
        if self.fusion.masking:
            return features
        parts = zip(self.columns.values(), present.split(1, dim=1), strict=True)
        return torch.cat([features[:, columns] * own for columns, own in parts], 1)

    @cached_property
    def layout(self) -> dict[str, slice]:
        """The slice of the flat array that belongs to each modality. `Fusion` has the rest."""
        layout, offset = {}, 0
        for name, projection in zip(self.columns, self.projections, strict=True):
            size = sum(parameter.numel() for parameter in projection.parameters())
            layout[name] = slice(offset, offset + size)
            offset += size
        return layout

    def flatten(self) -> np.ndarray:
        return nn.utils.parameters_to_vector(self.parameters()).detach().cpu().numpy()


def unflatten(module: nn.Module, flat: Tensor) -> dict[str, Tensor]:
    """Views of `flat`, or of each of its rows, named and shaped as the module's parameters."""
    shapes = {name: parameter.shape for name, parameter in module.named_parameters()}
    pieces = flat.split([shape.numel() for shape in shapes.values()], -1)
    return {
        name: piece.view((*flat.shape[:-1], *shape))
        for (name, shape), piece in zip(shapes.items(), pieces, strict=True)
    }


def initial_network(spec: ModelSpec, seed: int, *, residual: bool) -> Network:
    """A seeded network. As a `residual` it outputs exactly zero."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        network = Network(spec)
    for parameter in network.projections.parameters():
        parameter.data *= PROJECTION_SCALE
    if residual:
        for parameter in network.fusion.output.parameters():
            nn.init.zeros_(parameter)
    return network


def compute_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")

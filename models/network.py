"""The network in torch, and its weights as one flat array."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap

from fedweave_core.protocol.model_spec import ModelSpec
from fedweave_core.protocol.start import Start
from models.classifier import Classifier
from models.compute import torch_device
from models.fusion import Fusion
from models.heads import PortableHead
from models.heads.torch_ops import TorchOps

PROJECTION_SCALE = 0.3  # training removes little of what the random start adds, so add little


class TrainedFusion(nn.Module):
    """`Fusion` with weights that learn."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        ops = TorchOps()
        self.formula, self.layers = Fusion(spec, ops), ops.layers
        # The layers of `ops` take stacks, so the devices' batches are joined without vmap.
        self.stacks_itself = isinstance(self.formula.head, PortableHead)

    def forward(self, projected: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
        logits, loss = self.formula(projected, present)
        return logits, logits.new_zeros(logits.shape[:1]) if loss is None else loss

    def stacked(self, weights: Tensor, projected: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
        """`forward` for several devices, each with its row of flat weights and its own batch."""

        def call(parameters: dict[str, Tensor], *inputs: Tensor) -> tuple[Tensor, Tensor]:
            return functional_call(self, parameters, inputs, tie_weights=False)

        if not self.stacks_itself:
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
        self.fusion = TrainedFusion(spec)

    def forward(self, features: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
        """`features` are scaled and side by side."""
        projected = self.fusion.formula.project(list(self.projections), features, present)
        return self.fusion(projected, present)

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
        for parameter in network.fusion.layers[-1].parameters():
            nn.init.zeros_(parameter)
    return network


class TorchClassifier(Classifier):
    """For a node that trains: its samples stay on the compute device from round to round."""

    def __init__(self, spec: ModelSpec, start: Start) -> None:
        super().__init__(spec, start)
        self.device = torch_device()
        self.network = initial_network(spec, 0, residual=False).to(self.device).eval()

    def tensor(self, array: np.ndarray) -> Tensor:
        # Arrays from the wire are read-only, which torch cannot express.
        return torch.from_numpy(array if array.flags.writeable else array.copy()).to(self.device)

    @torch.no_grad()
    def _run(self, weights: np.ndarray, features: Tensor, present: np.ndarray) -> np.ndarray:
        parameters = unflatten(self.network, self.tensor(weights))
        logits, _ = functional_call(self.network, parameters, (features, self.tensor(present)))
        return logits.cpu().numpy()

"""The model and the data, shared by the server and the clients."""

from functools import cache
from pathlib import Path

import numpy as np
import torch
from flwr.app import ArrayRecord

from fedweave_core.protocol.model_spec import ModelSpec
from models.network import Network


def make_network(folder: str, weights: ArrayRecord | None = None) -> Network:
    network = Network(ModelSpec.model_validate_json(Path(folder, "blueprint.json").read_bytes()))
    if weights:
        network.load_state_dict(weights.to_torch_state_dict())
    return network


@cache
def load(folder: str, name: str) -> tuple[torch.Tensor, ...]:
    """Features, presence and labels."""
    with np.load(Path(folder, f"{name}.npz")) as arrays:
        return tuple(torch.from_numpy(arrays[key]) for key in ("features", "present", "labels"))


@torch.no_grad()
def accuracy(network: Network, folder: str, name: str) -> dict[str, float]:
    features, present, labels = load(folder, name)
    correct = network.eval()(features, present)[0].argmax(1) == labels
    return {"accuracy": correct.float().mean().item(), "num-examples": len(labels)}

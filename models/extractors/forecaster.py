"""An LSTM that learns from unlabelled recordings by forecasting them."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save
from torch import nn

from fedweave_core.errors import DataError, SettingsError
from fedweave_core.modality import Modality
from fedweave_core.paths import write_atomically
from fedweave_core.progress import progress
from models.compute import torch_device

FORMAT_VERSION = 1
_HORIZONS = (1, 2, 4, 8, 16)  # the next step alone is learnt by copying the last
_CROP = 128
_BATCH = 32
_STEPS_AT_ONCE = 8192


class Forecaster(nn.Module):
    mean: torch.Tensor
    std: torch.Tensor

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.channels = channels
        self.register_buffer("mean", torch.zeros(channels, dtype=torch.float64))
        self.register_buffer("std", torch.ones(channels, dtype=torch.float64))
        self.lstm = nn.LSTM(channels, width, batch_first=True)
        self.forecast = nn.Linear(width, len(_HORIZONS) * channels)

    def scaled(self, window: np.ndarray) -> torch.Tensor:
        return ((torch.tensor(window, device=self.mean.device) - self.mean) / self.std).float()

    def loss(self, crops: torch.Tensor) -> torch.Tensor:
        """The forecast error on a batch of scaled crops."""
        forecasts = self.forecast(self.lstm(crops)[0]).chunk(len(_HORIZONS), dim=-1)
        errors = [
            nn.functional.smooth_l1_loss(forecast[:, :-ahead], crops[:, ahead:])
            for ahead, forecast in zip(_HORIZONS, forecasts, strict=True)
            if ahead < crops.shape[1]
        ]
        return torch.stack(errors).mean()

    @torch.no_grad()
    def describe(self, window: np.ndarray) -> np.ndarray:
        """The features of one window of steps by channels."""
        memory, sums, peaks = None, [], []
        for part in self.scaled(window).split(_STEPS_AT_ONCE):
            states, memory = self.lstm(part, memory)
            sums.append(torch.stack([states.double().sum(0), states.double().square().sum(0)]))
            peaks.append(states.amax(0))
        mean, square = torch.stack(sums).sum(0) / len(window)
        spread = (square - mean**2).clamp(min=0).sqrt()
        return torch.cat([mean, spread, torch.stack(peaks).amax(0)]).float().cpu().numpy()


def pretrain(
    recordings: Sequence[np.ndarray], *, width: int, steps: int, seed: int
) -> tuple[Forecaster, list[float]]:
    """Train on random crops of the recordings. Returns the network and the loss at each step."""
    usable = [stretch for recording in recordings for stretch in _between_gaps(recording)]
    if not usable:
        raise DataError("Pretraining needs a recording of two steps or more, without gaps.")
    if len(counts := {recording.shape[1] for recording in usable}) > 1:
        raise DataError(f"The recordings differ in their number of channels: {sorted(counts)}.")
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        network = Forecaster(counts.pop(), width)
    lengths = np.array([len(recording) for recording in usable])
    mean = sum(recording.sum(0, dtype=float) for recording in usable) / lengths.sum()
    std = np.sqrt(sum(np.square(r - mean).sum(0) for r in usable) / lengths.sum())
    network.mean, network.std = torch.tensor(mean), torch.tensor(np.where(std > 0, std, 1))
    network.to(torch_device())

    crop = min(_CROP, int(np.median(lengths)))
    crops_in = np.maximum(lengths - crop + 1, 0)
    ends = crops_in.cumsum()
    random = np.random.default_rng(seed)
    optimiser = torch.optim.Adam(network.parameters(), 3e-3)
    losses = []
    with progress("Pretraining", steps) as advance:
        for _ in range(steps):
            draws = random.integers(ends[-1], size=_BATCH)
            owners = np.searchsorted(ends, draws, side="right")
            starts = draws - (ends - crops_in)[owners]
            crops = [usable[i][s : s + crop] for i, s in zip(owners, starts, strict=True)]
            loss = network.loss(network.scaled(np.stack(crops)))
            optimiser.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(network.parameters(), 1.0)
            optimiser.step()
            losses.append(loss.item())
            advance(1)
    return network.eval(), losses


def _between_gaps(recording: np.ndarray) -> list[np.ndarray]:
    known = np.isfinite(recording).all(axis=1)
    edges = np.flatnonzero(np.diff(known, prepend=False, append=False)).reshape(-1, 2)
    return [recording[first:last] for first, last in edges if last - first > 1]


def write_forecaster(network: Forecaster, modality: Modality, path: Path) -> None:
    """Save the network with the rate and channels that it has learnt."""
    facts = {"format_version": FORMAT_VERSION, "rate": modality.rate, "channels": modality.channels}
    tensors = {name: tensor.cpu().clone() for name, tensor in network.state_dict().items()}
    write_atomically(path, save(tensors, {"fedweave_lstm": json.dumps(facts)}))


def read_forecaster(path: Path) -> tuple[Forecaster, dict[str, Any]]:
    """The inverse of `write_forecaster`."""
    with safe_open(path, "pt") as file:
        facts = json.loads((file.metadata() or {}).get("fedweave_lstm", "{}"))
    if facts.get("format_version") != FORMAT_VERSION:
        raise SettingsError(f"{path} was not written by this version of `fedweave pretrain`.")
    tensors = load_file(path)
    with torch.device("meta"):
        network = Forecaster(len(tensors["mean"]), tensors["forecast.weight"].shape[1])
    network.load_state_dict(tensors, assign=True)
    return network.eval().to(torch_device()), facts

"""A small conditional diffusion model from a text feature straight to an image feature.

An image feature is a ridge prediction from the text plus a remainder. Diffusion draws the
remainder's leading principal components, and independent noise stands for the rest. Those
components are whitened and the network predicts velocity, so an untrained network already draws
the best Gaussian, and training only has to add what a Gaussian misses.
"""

import hashlib
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Self

import numpy as np
import safetensors.torch
import torch
from diffusers import DPMSolverMultistepScheduler
from diffusers.models.embeddings import get_timestep_embedding
from safetensors import SafetensorError, safe_open
from torch import nn

from completion_service.backend import FITTED_FILE
from fedweave_core.completion import completion_pb2 as pb
from fedweave_core.errors import SettingsError
from fedweave_core.paths import write_atomically

FORMAT_VERSION = 1
MAX_COMPONENTS = 128
MAX_HIDDEN = 256
SCHEDULE = {"beta_schedule": "squaredcos_cap_v2", "prediction_type": "v_prediction"}

_STEPS = 20
_TEMPERATURE = 0.5  # of the starting noise: typical features teach a classifier more than rare ones
_BLOCKS = 2
_TIME_WIDTH = 32


class Generator(nn.Module):
    """The fitted numbers: the linear map, the remainder's basis and the denoising network."""

    text_mean: torch.Tensor
    text_scale: torch.Tensor
    image_mean: torch.Tensor
    linear: torch.Tensor
    basis: torch.Tensor  # from whitened components to the remainder
    spread: torch.Tensor  # of what the components leave unexplained

    def __init__(self, text_width: int, image_width: int, components: int, hidden: int) -> None:
        super().__init__()
        for name, shape in {
            "text_mean": (text_width,),
            "text_scale": (),
            "image_mean": (image_width,),
            "linear": (text_width, image_width),
            "basis": (components, image_width),
            "spread": (image_width,),
        }.items():
            self.register_buffer(name, torch.zeros(shape))
        self.from_text = nn.Linear(text_width, hidden)
        self.from_time = nn.Linear(_TIME_WIDTH, hidden)
        self.from_state = nn.Linear(components, hidden)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Linear(hidden, hidden), nn.SiLU(), nn.Linear(hidden, hidden))
            for _ in range(_BLOCKS)
        )
        self.to_velocity = nn.Linear(hidden, components)
        nn.init.zeros_(self.to_velocity.weight)
        nn.init.zeros_(self.to_velocity.bias)

    def forward(
        self, state: torch.Tensor, timesteps: torch.Tensor, condition: torch.Tensor
    ) -> torch.Tensor:
        """The velocity of noisy components. `condition` is `from_text` of the scaled text."""
        time = self.from_time(get_timestep_embedding(timesteps, _TIME_WIDTH, scale=0.02))
        hidden = self.from_state(state) * (1 + time) + time + condition
        for block in self.blocks:
            hidden = hidden + block(hidden)
        return self.to_velocity(hidden)


class FeatureDiffusion:
    """The backend. It also serves the linear and mean fills, fitted on the same pairs."""

    def __init__(
        self, generator: Generator, text: pb.Extractor, image: pb.Extractor, steps: int = _STEPS
    ) -> None:
        self._generator = generator.eval()
        self._steps = steps
        self._scheduler = DPMSolverMultistepScheduler(**SCHEDULE)
        digest = hashlib.sha256(safetensors.torch.save(generator.state_dict()))
        digest.update(f"{steps} {_TEMPERATURE} {text.fingerprint} {image.fingerprint}".encode())
        text_width, image_width = generator.linear.shape
        self.description = pb.Description(
            model_id=f"feature-diffusion-{digest.hexdigest()[:16]}",
            methods=[pb.DIFFUSION, pb.LINEAR, pb.MEAN],
            text_extractor=text,
            embedding_shape=[text_width],
            image_extractor=image,
            feature_width=image_width,
            max_batch=max(1, min(256, 2**20 // max(text_width, image_width))),
            deadline_seconds=60,
        )

    @classmethod
    def load(cls, folder: Path, *, steps: int | None = None) -> Self:
        """Read what `save` wrote."""
        try:
            with safe_open(folder / FITTED_FILE, "pt") as file:
                facts = file.metadata() or {}
            if facts["format_version"] != str(FORMAT_VERSION):
                raise ValueError(f"its format is {facts['format_version']}, not {FORMAT_VERSION}")
            weights = safetensors.torch.load((folder / FITTED_FILE).read_bytes())
            text_width, image_width = weights["linear"].shape
            generator = Generator(text_width, image_width, *weights["to_velocity.weight"].shape)
            generator.load_state_dict(weights)
            text, image = (pb.Extractor(**json.loads(facts[role])) for role in ("text", "image"))
        except (OSError, SafetensorError, KeyError, ValueError, RuntimeError) as error:
            raise SettingsError(
                f"{folder} holds no usable feature-diffusion model ({error}). "
                "Make one with `fedweave completion fit`."
            ) from error
        return cls(generator, text, image, steps or _STEPS)

    def save(self, folder: Path) -> None:
        """Write the model, with the extractors that it was fitted for."""
        facts = {"format_version": str(FORMAT_VERSION)}
        for role in ("text", "image"):
            extractor = getattr(self.description, f"{role}_extractor")
            facts[role] = json.dumps(
                {"fingerprint": extractor.fingerprint, "settings": extractor.settings}
            )
        folder.mkdir(parents=True, exist_ok=True)
        content = safetensors.torch.save(self._generator.state_dict(), facts)
        write_atomically(folder / FITTED_FILE, content)

    @torch.inference_mode()
    def complete(
        self, method: int, embeddings: np.ndarray, seeds: Sequence[int], wanted: Callable[[], bool]
    ) -> Sequence[np.ndarray]:
        model = self._generator
        text = (torch.tensor(embeddings) - model.text_mean) / model.text_scale
        features = model.image_mean.expand(len(text), -1)
        if method != pb.MEAN:
            features = features + text @ model.linear
        if method == pb.DIFFUSION:
            features = features + self._remainder(text, seeds)
        return list(features.numpy())

    def _remainder(self, text: torch.Tensor, seeds: Sequence[int]) -> torch.Tensor:
        model = self._generator
        sizes = list(model.basis.shape)
        # A generator per sample, so that its draw does not depend on the rest of the batch.
        draws = [np.random.default_rng(s).standard_normal(sum(sizes), np.float32) for s in seeds]
        state, unexplained = torch.from_numpy(_TEMPERATURE * np.stack(draws)).split(sizes, dim=1)
        condition = model.from_text(text)
        self._scheduler.set_timesteps(self._steps)
        for timestep in self._scheduler.timesteps:
            velocity = model(state, timestep.expand(len(state)), condition)
            state = self._scheduler.step(velocity, timestep, state).prev_sample
        return state @ model.basis + unexplained * model.spread

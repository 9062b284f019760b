"""What the server needs of a generator, and the choice between the two."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from fedweave_core.completion import completion_pb2 as pb
from fedweave_core.errors import SettingsError, needs_extra, suggest
from fedweave_core.modality import Modality

BACKENDS = ("feature-diffusion", "stable-diffusion")
DEFAULT_PIPELINE = "stable-diffusion-v1-5/stable-diffusion-v1-5"
FITTED_FILE = "feature-diffusion.safetensors"


class Abandoned(Exception):
    """Nobody waits for this batch any more."""


class Backend(Protocol):
    """Turns embeddings into image features. The server calls it from one thread at a time."""

    description: pb.Description

    def complete(
        self, method: int, embeddings: np.ndarray, seeds: Sequence[int], wanted: Callable[[], bool]
    ) -> Sequence[np.ndarray]:
        """A feature per embedding, empty where it stays missing.

        A slow backend polls `wanted`, and raises Abandoned once it is false.
        """


def load_backend(
    backend: str | None,
    model: str | None,
    image: Modality | None = None,
    *,
    steps: int | None = None,
) -> Backend:
    """Load `model`. With no `backend`, a fitted folder is told from a pipeline by its files.

    `image` picks the extractor that Stable Diffusion's pictures pass through.
    """
    if backend is None:
        backend = BACKENDS[0] if model and (Path(model) / FITTED_FILE).exists() else BACKENDS[1]
    if backend not in BACKENDS:
        raise SettingsError(f"Unknown backend '{backend}'. {suggest(backend, BACKENDS)}")
    if backend == "stable-diffusion":
        with needs_extra("completion"):
            from completion_service.stable_diffusion import Painter, StableDiffusion
        return StableDiffusion(Painter.load(model, steps=steps), image or Modality(kind="image"))
    if model is None:
        raise SettingsError(
            "feature-diffusion needs --model FOLDER. Make one with `fedweave completion fit`."
        )
    with needs_extra("completion"):
        from completion_service.feature_diffusion import FeatureDiffusion
    return FeatureDiffusion.load(Path(model), steps=steps)


def named_extractor(modality: Modality, fingerprint: str) -> pb.Extractor:
    """An extractor as the handshake names it."""
    settings = {key: value for key, value in modality.plain().items() if value and key != "column"}
    return pb.Extractor(fingerprint=fingerprint, settings=json.dumps(settings))

"""What the server needs of a generator."""

import json
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from fedweave_core.completion import completion_pb2 as pb
from fedweave_core.modality import Modality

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


def named_extractor(modality: Modality, fingerprint: str) -> pb.Extractor:
    """An extractor as the handshake names it."""
    settings = {key: value for key, value in modality.plain().items() if value and key != "column"}
    return pb.Extractor(fingerprint=fingerprint, settings=json.dumps(settings))

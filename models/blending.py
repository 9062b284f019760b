"""Weigh a model's start against a network that has learned by itself."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from fedweave_core.protocol.start import Blend
from fedweave_core.stored.model_file import StoredModel
from models.fusion import last_layer

NEWEST_SHARE = 0.15
# From mostly the start to mostly the network. Label smoothing keeps the network's logits small.
BLENDS: list[Blend] = [
    (1, 0.125),
    (0.75, 0.25),
    (0.75, 0.5),
    (0.75, 1),
    (0.5, 1),
    (0.25, 1),
    (0.125, 1.5),
]


def running_average(
    average: Mapping[str, np.ndarray], models: Mapping[str, np.ndarray], number: int
) -> dict[str, np.ndarray]:
    """Each round pulls the network towards its own cohort. The last rounds' mean serves all."""
    share = np.float32(max(NEWEST_SHARE, 2 / (1 + number)))
    return {
        name: flat + (1 - share) * (average.get(name, flat) - flat) for name, flat in models.items()
    }


def blended(model: StoredModel, blend: Blend) -> StoredModel:
    """The model with the blend in its weights, so that its two logits simply add up."""
    of_start, of_network = map(np.float32, blend)
    linear = ("single_weights", "set_weights", "biases", "prior")
    start = model.start.model_copy(
        update={name: getattr(model.start, name) * of_start for name in linear}
    )
    first = last_layer(model.spec).start
    models = {
        name: np.concatenate([flat[:first], flat[first:] * of_network])
        for name, flat in model.models.items()
    }
    return replace(model, start=start, models=models)

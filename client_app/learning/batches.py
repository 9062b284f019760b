"""Line up the batches of several devices, so that they can take each step together."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedweave_core.seeds import generator
from fedweave_core.settings import Settings
from fedweave_core.simulation.partition import drop_modalities

HIDDEN_ONE_IN = 4  # features, in each batch of a network that learns by itself


@dataclass(frozen=True)
class Batches:
    """All batches of a stack, step after step. Each step has those of the first `active`."""

    active: list[int]
    devices: np.ndarray  # per batch, its device's place in the stack
    rows: np.ndarray  # batches by batch size; a short batch is padded
    shares: np.ndarray  # each row's share of its batch's loss; 0 for padding
    present: np.ndarray  # after modality dropout
    shown: np.ndarray  # batches by features: False where a batch goes without one


def line_up(
    devices: Sequence[tuple[str, np.ndarray]],
    trust: np.ndarray,
    number: int,
    settings: Settings,
    features: int = 0,
) -> Batches:
    """Round `number`'s batches for `devices`: names and rows, the largest device first.

    `trust` is 1 for a real modality, 0 for an absent one, and between for a completed one,
    which takes part with that chance. `features` is their number, if some are to be hidden.
    """
    size = min(settings.batch_size, len(devices[0][1]))
    steps, rows, real, present, shown = [], [], [], [], []
    for name, own in devices:
        rng = generator(settings.seed, "train", number, name)
        order = np.concatenate([rng.permutation(own) for _ in range(settings.local_epochs)])
        kept = drop_modalities(
            trust[order] > 0, 1 - trust[order] * (1 - settings.modality_dropout), rng
        )
        places = np.arange(-(-len(own) // size) * size)
        epochs = np.arange(settings.local_epochs)[:, None]
        padded = (epochs * len(own) + places % len(own)).reshape(-1, size)
        steps.append(np.arange(len(padded)))
        rows.append(order[padded])
        real.append(np.tile(places < len(own), settings.local_epochs).reshape(-1, size))
        present.append(kept[padded])
        shown.append(rng.integers(HIDDEN_ONE_IN, size=(len(padded), features), dtype=np.uint8) > 0)

    step = np.concatenate(steps)
    by_step = np.argsort(step, kind="stable")
    counted = np.concatenate(real)[by_step]
    return Batches(
        active=np.bincount(step).tolist(),
        devices=np.repeat(np.arange(len(devices)), [len(own) for own in steps])[by_step],
        rows=np.concatenate(rows)[by_step],
        shares=(counted / counted.sum(1, keepdims=True)).astype(np.float32),
        present=np.concatenate(present)[by_step],
        shown=np.concatenate(shown)[by_step],
    )

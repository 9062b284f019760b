"""The local loss, for any number of leading axes."""

import numpy as np
from torch import Tensor


def skew_offsets(counts: np.ndarray, prior: np.ndarray, strength: float) -> np.ndarray:
    """What to add to the logits in training, so that a device does not teach its own skew.

    The offsets explain the local class counts, which leaves the model to learn `prior`,
    the log class shares that it should predict with.
    """
    return strength * (np.log1p(counts) - prior)


def restriction(counts: np.ndarray, factor: float) -> np.ndarray:
    """FedRS's multiplier: `factor` for the classes that a device lacks, else 1."""
    return np.where(counts > 0, 1.0, factor)


def cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """Per sample, against class probabilities."""
    return -(logits.log_softmax(-1) * targets).sum(-1)

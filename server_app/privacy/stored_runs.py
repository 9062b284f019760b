"""The rounds of a stored run with `privacy-version: 1`, in which the server adds the noise."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from strategies.totals import Total


def secret_generator() -> np.random.Generator:
    """Sampling and noise must not follow from the run's seed."""
    return np.random.default_rng(secrets.randbits(256))


@dataclass(frozen=True)
class Budget:
    """Noise multipliers that spend `epsilon` on one sum of statistics and all rounds."""

    epsilon: float
    delta: float
    statistics_noise: float
    update_noise: float
    clip: float
    sampling_rate: float
    expected_cohort: float

    def sample(self, devices: Sequence[int]) -> list[int]:
        """Each device on its own, as the accountant assumes."""
        draws = secret_generator().random(len(devices))
        return list(compress(devices, draws < self.sampling_rate))

    def noisy_mean(self, model: np.ndarray, totals: Sequence[Total]) -> np.ndarray:
        """The model plus the noisy mean of the clipped changes. Every device weighs the same."""
        change = secret_generator().normal(0, self.update_noise * self.clip, len(model))
        for total in totals:
            change += (total.mean - model) * len(total.samples)
        return (model + change / self.expected_cohort).astype(model.dtype)

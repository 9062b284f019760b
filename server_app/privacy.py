"""Device-level differential privacy of the model, with noise added by a trusted server."""

import math
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, Self

import numpy as np

from fedweave_core.errors import needs_extra
from fedweave_core.protocol.model_spec import ModelSpec
from fedweave_core.protocol.moments import Parts
from fedweave_core.protocol.start import Start
from fedweave_core.settings import Settings
from models.linear_start import LinearClassifier, Scaling, Solution, assemble_start
from strategies.totals import Total

STATISTICS_SHARE = 0.7  # of epsilon, which the statistics alone would spend
TOTAL_NOISE = 0.01  # per weight over the whole run; sets the default clipping norm
MIN_VARIANCE = 0.01  # of rows of length 1
SHARPNESS = 10.0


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

    @classmethod
    def calibrate(cls, settings: Settings, devices: int, cohort: int) -> Self:
        with needs_extra("privacy"):
            import dp_accounting as dp
        assert settings.privacy_epsilon
        target, delta, rate = settings.privacy_epsilon, settings.privacy_delta, cohort / devices

        def whole_run(noise: float) -> Any:
            one_round = dp.PoissonSampledDpEvent(rate, dp.GaussianDpEvent(noise))
            rounds = dp.SelfComposedDpEvent(one_round, count)
            return dp.ComposedDpEvent([dp.GaussianDpEvent(statistics_noise), rounds])

        def accountant() -> Any:
            return dp.rdp.RdpAccountant([*range(2, 65), 96, 128, 192, 256, 512, 1024])

        count = settings.most_rounds
        statistics_noise = dp.calibrate_dp_mechanism(
            accountant,
            dp.GaussianDpEvent,
            (STATISTICS_SHARE if count else 1) * target,
            delta,
            tol=1e-3,
        )
        if not count:
            spent = accountant().compose(dp.GaussianDpEvent(statistics_noise)).get_epsilon(delta)
            return cls(float(spent), delta, statistics_noise, 0.0, 1.0, rate, cohort)
        noise = dp.calibrate_dp_mechanism(accountant, whole_run, target, delta, tol=1e-3)
        spent = accountant().compose(whole_run(noise)).get_epsilon(delta)
        harmless = TOTAL_NOISE * cohort / (noise * math.sqrt(count))
        clip = settings.privacy_clip or min(harmless, 1.0)
        return cls(float(spent), delta, statistics_noise, noise, clip, rate, cohort)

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


def private_start(parts: Parts, spec: ModelSpec, budget: Budget, *, closed_form: bool) -> Start:
    """Centring and a nearest-class-mean start, from noisy sums. Validation data has no say.

    A device adds at most length 1 to each part's counts, and at most length 1 to its sums.
    """
    noise, rng = budget.statistics_noise * math.sqrt(2 * len(parts)), secret_generator()
    scaling, singles = Scaling.without_data(spec), {}
    for part, moments in parts:
        counts = np.maximum(rng.normal(moments.counts, noise), max(noise, 1))
        sums = rng.normal(moments.sums, noise)
        mean, energy = sums.sum(0) / counts.sum(), sums.shape[1] * noise**2
        mean_noise = energy * len(counts) / counts.sum() ** 2
        variance = max(1 - mean @ mean + mean_noise, MIN_VARIANCE)
        scaling.mean[part.indices] = mean
        scaling.factor[part.indices] /= math.sqrt(variance + mean_noise)

        # Shrink each class towards the overall mean by the share of its offset that is noise.
        offsets = sums / counts[:, None] - mean
        offset_noise = energy * (1 / counts**2 - 2 / (counts * counts.sum())) + mean_noise
        offsets *= np.maximum(1 - offset_noise / np.square(offsets).sum(1), 0)[:, None]
        means = np.zeros((len(mean), len(spec.classes)))
        means[:, part.classes] = offsets.T
        nearest_mean = LinearClassifier(means, -np.square(means).sum(0) / 2)
        singles[part.modalities[0]] = nearest_mean * (SHARPNESS / variance)
    solution = Solution(scaling.mean, np.zeros(len(spec.classes)), singles, {}, bounded=True)
    return assemble_start(spec, scaling, solution if closed_form else None)

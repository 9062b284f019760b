"""How a run's epsilon is spread over its sums and its devices."""

import math
from dataclasses import dataclass
from typing import Any, Self

from fedweave_core.errors import SettingsError, needs_extra
from fedweave_core.protocol.model_spec import ModelSpec
from fedweave_core.protocol.privacy.spending import ORDERS
from fedweave_core.score_text import counted
from fedweave_core.settings import Settings

SCALE_STEPS = {"scale-1": 0.04, "scale-2": 0.04, "scale-3": 0.06}
STEPS = SCALE_STEPS | {"products": 0.26, "classes": 0.5, "hits": 0.1}  # shares of rho, in order
DROPOUTS = 0.1  # of the devices in a sum
# Units for each deviation of noise, below which a model is hardly better than chance: to find the
# class means, by the root of their number of entries; and the scales, by the root of theirs.
UNITS_FOR_MEANS, UNITS_FOR_SCALES = 2.5, 60


@dataclass(frozen=True)
class Plan:
    """All sums together are `rho`-zCDP, which dp-accounting turns into `epsilon`."""

    epsilon: float
    delta: float
    rho: float

    @classmethod
    def of(cls, settings: Settings) -> Self:
        with needs_extra("privacy"):
            import dp_accounting as dp

        def accountant() -> Any:
            return dp.rdp.RdpAccountant(ORDERS)

        def whole_run(noise: float) -> Any:
            # The discrete Gaussian's Rényi divergences are at most the continuous one's.
            noises = (noise / math.sqrt(share) for share in STEPS.values())
            return dp.ComposedDpEvent(list(map(dp.GaussianDpEvent, noises)))

        target, delta = settings.privacy_epsilon, settings.privacy_delta
        noise = dp.calibrate_dp_mechanism(accountant, whole_run, target, delta, tol=1e-6)
        spent = accountant().compose(whole_run(noise)).get_epsilon(delta)
        return cls(float(spent), delta, 0.5 / noise**2)

    def cost(self, step: str) -> float:
        return self.rho * STEPS[step]

    def remaining(self, step: str) -> float:
        """The cost of this step and all after it."""
        return sum(map(self.cost, list(STEPS)[list(STEPS).index(step) :]))

    def units_needed(self, spec: ModelSpec) -> int:
        means = UNITS_FOR_MEANS * math.sqrt(len(spec.classes) * spec.features)
        scales = UNITS_FOR_SCALES * math.sqrt(len(spec.sensors))
        return math.ceil(max(means, scales) / math.sqrt(2 * self.rho))


def fewest_arrivals(devices: int) -> int:
    """A sum stays masked unless so many of its devices arrive."""
    return devices if devices < 3 else devices - max(1, int(DROPOUTS * devices))


def shares_of(devices: int) -> int:
    """How many make up the noise. One more must arrive, as each device knows its own share."""
    return max(fewest_arrivals(devices) - 1, 1)


def check_fleet_size(plan: Plan, settings: Settings, spec: ModelSpec, devices: int) -> None:
    if settings.privacy_unit == "device" and devices < (needed := plan.units_needed(spec)):
        raise SettingsError(
            f"Hiding whole devices at epsilon {settings.privacy_epsilon:g} takes {needed:,} or "
            f"more for this model. With {counted(devices, 'devices')}, the model would be "
            "noise, so the run stops before it spends anything. `privacy-unit: sample` works with "
            "any number of devices. It hides one sample, and not a person."
        )

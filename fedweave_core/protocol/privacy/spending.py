"""From the cost of noisy sums to epsilon. Costs are in zCDP's rho, which adds up."""

import numpy as np

from fedweave_core.protocol.record import Record
from fedweave_core.settings import PrivacyUnit

ORDERS = 1 + np.geomspace(0.02, 20_000, 400)  # of Rényi divergence


class Spending(Record):
    """What a device's ledger says, at the device's own delta."""

    spent: dict[PrivacyUnit, float]  # epsilon
    delta: float
    limit: float | None
    unit: PrivacyUnit  # of the limit


def epsilon_of(rho: float, delta: float) -> float:
    """The conversion of dp-accounting's RDP accountant, which devices do not install."""
    bounds = rho * ORDERS + np.log1p(-1 / ORDERS) - np.log(delta * ORDERS) / (ORDERS - 1)
    return max(float(bounds.min()), 0.0) if rho else 0.0

"""The distributed discrete Gaussian mechanism (Kairouz, Liu and Steinke, 2021).

One unit of data moves a fleet's total by a length of at most 1. Each device rounds its own part to
integers, and adds a share of the noise before the secure sum masks it.
"""

import math

import numpy as np
from pydantic import Field

from fedweave_core.protocol.privacy.sampler import discrete_gaussian
from fedweave_core.protocol.record import Record
from fedweave_core.protocol.secure_sum.ring import Slot

LEVELS = 2**20  # integers in a length of 1
FLOAT_SLACK = 1.001  # covers the errors of adding up 10^8 rows in float64
# From here on, a sum of shares is within a factor 1 + 10^-200 of one discrete Gaussian.
LEAST_DEVIATION = 8
# The ring's step is then 1, and a total of 2^41 samples leaves room for any noise.
_BOUND = 2.0**62


class Noise(Record):
    """Any `shares` devices together make a total `rho`-zCDP."""

    rho: float = Field(gt=0)
    shares: int = Field(ge=1)

    def share_deviation(self, length: int) -> int:
        """In integers. Rounding can move each entry of a neighbouring total by up to 1."""
        sensitivity = LEVELS * FLOAT_SLACK + math.sqrt(length)
        return max(math.ceil(sensitivity / math.sqrt(2 * self.rho * self.shares)), LEAST_DEVIATION)

    def added_to(self, vector: np.ndarray, devices: int) -> np.ndarray:
        """In integers, with the shares of so many devices.

        A simulation's node draws n² shares as one of n times the deviation.
        """
        entries, deviation = (
            np.rint(vector * LEVELS).astype(np.int64),
            self.share_deviation(len(vector)),
        )
        while devices:
            root = math.isqrt(devices)
            entries += discrete_gaussian(root * deviation, len(entries))
            devices -= root * root
        return entries

    def deviation(self, length: int, devices: int) -> float:
        """Of each entry in the total of so many devices."""
        return self.share_deviation(length) * math.sqrt(devices) / LEVELS


def noisy_slot(name: str, length: int) -> Slot:
    return Slot(name=name, length=length, bound=_BOUND)

"""Sum the training features by class, and their products: all that the start is solved from."""

import numpy as np

from fedweave_core.protocol.messages.base import Contribution, SumRequest
from fedweave_core.protocol.moments import Plan
from fedweave_core.protocol.policy import CLIP_DEVIATIONS, VEIL_RANGE
from fedweave_core.protocol.record import NdArray
from fedweave_core.protocol.secure_sum.ring import Slot


class SumStatistics(SumRequest[Contribution]):
    """A slot for each part of the plan. Features are standardised and clipped first."""

    plan: Plan
    mean: NdArray
    factor: NdArray
    veils: list[str]  # for each part; "" for none

    def slot(self, index: int, samples: int) -> Slot:
        """The discriminant subtracts the class means' products, which magnifies their errors."""
        part, bound = self.plan.parts[index], samples * CLIP_DEVIATIONS**2 * VEIL_RANGE * 1.001
        precise = sum(part.sizes[:2])
        return Slot(name=str(index), length=part.length, bound=bound, bits=32, precise=precise)

    def check_total(self, name: str, total: np.ndarray) -> None:
        counts = total[: self.plan.parts[int(name)].sizes[0]]
        super().check_total(name, counts)
        slack = self.terms.circles[name].slot.step * len(self.terms.circles[name].nodes)
        if abs(total).max() > (counts + slack).sum() * CLIP_DEVIATIONS**2 * 1.001:
            raise ValueError("its samples cannot add up to so much")

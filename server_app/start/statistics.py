"""The one exchange in which feature statistics leave the devices."""

from dataclasses import dataclass, field

import numpy as np

from fedweave_core.progress import log
from fedweave_core.protocol.messages.statistics import SumStatistics
from fedweave_core.protocol.model_spec import ModelSpec
from fedweave_core.protocol.moments import Moments, Parts, Plan
from models.linear_start import Scaling
from server_app.sums.coverage import SamplesBySet
from server_app.sums.summation import Summation, Wanted


@dataclass
class Statistics:
    """The fleet's totals so far, in the features' own units, and the devices in them."""

    spec: ModelSpec  # says what the sums' columns and classes are
    scaling: Scaling
    left_out: list[str]  # classes with too few samples
    sums: list[tuple[Plan, np.ndarray]] = field(default_factory=list)
    summed: set[str] = field(default_factory=set)

    @property
    def batches(self) -> list[Parts]:
        return [plan.split(vector) for plan, vector in self.sums]

    @property
    def modalities(self) -> set[str]:
        return {name for plan, _ in self.sums for part in plan.parts for name in part.modalities}


def sum_statistics(
    summation: Summation, held: SamplesBySet, plan: Plan, scaling: Scaling
) -> tuple[Plan, np.ndarray, set[str]] | None:
    """The parts of `plan` that could be summed, their totals, and the devices in them."""
    fleet = summation.fleet
    if not plan.parts:
        return None
    covered = [held.having(part.modalities) for part in plan.parts]
    # Secret weights cost a little accuracy, so the part that matters most goes without them.
    exact = covered[0] if plan.joint else max(covered, key=lambda own: sum(own.rows.values()))
    covered = [held.cover(own.rows, exact=exact.rows) for own in covered]
    veils = [own.veil * (not plan.bounded) for own in covered]  # they would loosen the bound
    request = SumStatistics(
        **fleet.data_fields, plan=plan, mean=scaling.mean, factor=scaling.factor, veils=veils
    )
    wanted = [
        Wanted(request.slot(index, sum(own.rows.values())), own.devices, own.topic)
        for index, own in enumerate(covered)
    ]
    totals = summation.insist(request, wanted).totals
    if not totals:
        return None

    parts, vectors = [], []
    for name, total in sorted(totals.items(), key=lambda item: int(item[0])):
        parts.append(part := plan.parts[int(name)])
        moments = Moments.unflatten(part, total.values)
        if not plan.bounded:
            moments = moments.in_raw_units(part, scaling.mean, scaling.factor)
        vectors.append(moments.flatten())
    devices = set().union(*(total.devices for total in totals.values()))
    if summation.hides and fleet.hosting.masks:
        log.info(
            "The secure sum covers %d devices: %.500s.", len(devices), ", ".join(sorted(devices))
        )
    return plan.model_copy(update={"parts": parts}), np.concatenate(vectors), devices

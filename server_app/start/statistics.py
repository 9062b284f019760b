"""The one exchange in which feature statistics leave the devices."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from fedweave_core.progress import log
from fedweave_core.protocol.messages.statistics import SumStatistics
from fedweave_core.protocol.model_spec import ModelSpec
from fedweave_core.protocol.moments import Moments, Parts, Plan
from fedweave_core.samples import Split
from models.linear_start import Scaling
from server_app.sums.coverage import SamplesBySet
from server_app.sums.summation import Summation, Wanted

MOST_LENT = 0.25  # of the complete samples; otherwise twice as many as need cover
FEWEST_LENT = 20


@dataclass
class Statistics:
    """The fleet's totals so far, in the features' own units, and the devices in them."""

    spec: ModelSpec  # says what the sums' columns and classes are
    scaling: Scaling
    left_out: list[str]  # classes with too few samples
    sums: list[tuple[Plan, np.ndarray]] = field(default_factory=list)
    summed: set[str] = field(default_factory=set)

    def parts(self, *splits: Split) -> Parts:
        sums = [(plan, vector) for plan, vector in self.sums if plan.split in splits]
        return [part for plan, vector in sums for part in plan.read(vector)]

    @property
    def modalities(self) -> set[str]:
        plans = [plan for plan, _ in self.sums if plan.split == "train"]
        return {name for plan in plans for part in plan.parts for name in part.modalities}

    @property
    def holds_validation(self) -> bool:
        return any(plan.split == "val" for plan, _ in self.sums)


def extend_statistics(
    statistics: Statistics, summation: Summation, held: SamplesBySet, plan: Plan, scaling: Scaling
) -> bool:
    """Add the parts of `plan` that can be summed over the devices of `held`. False for none."""
    fleet = summation.fleet
    plan, covered = _with_cover(plan, held)
    # Secret weights cost a little accuracy, so the part with the most features goes without.
    sizes = [
        (part.length, sum(rows.values())) for part, rows in zip(plan.parts, covered, strict=True)
    ]
    exact = sizes.index(max(sizes))
    # The trials take the exact counts of all validation samples, so no other may be exact there.
    any_exact = plan.split == "train" or covered[exact] == held.everything
    # Equal numbers of samples are the same samples only where no part is joint.
    coverages = [
        held.cover(
            rows,
            exact=any_exact and (index == exact or (rows == covered[exact] and not plan.joint)),
        )
        for index, rows in enumerate(covered)
    ]
    veils = [own.veil for own in coverages]
    request = SumStatistics(
        **fleet.data_fields, plan=plan, mean=scaling.mean, factor=scaling.factor, veils=veils
    )
    wanted = [
        Wanted(request.slot(index, sum(own.rows.values())), own.devices, own.topic)
        for index, own in enumerate(coverages)
    ]
    totals = summation.insist(request, wanted).totals
    if not totals:
        return False

    parts, vectors = [], []
    for name, total in sorted(totals.items(), key=lambda item: int(item[0])):
        parts.append(part := plan.parts[int(name)])
        moments = Moments.unflatten(part, total.values)
        moments = moments.in_raw_units(part, scaling.mean, scaling.factor)
        vectors.append(moments.flatten())
    devices = set().union(*(total.devices for total in totals.values()))
    if summation.hides and fleet.hosting.masks and plan.split == "train":
        log.info(
            "The secure sum covers %d devices: %.500s.", len(devices), ", ".join(sorted(devices))
        )
    statistics.sums.append((plan.model_copy(update={"parts": parts}), np.concatenate(vectors)))
    statistics.summed |= devices
    return True


def _with_cover(plan: Plan, held: SamplesBySet) -> tuple[Plan, list[Counter[str]]]:
    """The plan, with lending where a part would rest on one device; and each part's samples."""
    complete, parts, covered, exposed = held.having(plan.joint).rows, [], [], 0
    for part in plan.parts:
        rows = Counter(held.having(part.modalities).rows)
        if part.rows == "completed" and held.has_enough_real(part.modalities[0]):
            rows = held.completed[part.modalities[0]]
        elif part.rows == "completed":
            rows = held.real_or_completed(part.modalities[0])
            part = part.model_copy(update={"borrows": True})
        elif part.rows == "incomplete":
            if held.can_be_summed(own := held.short_of(plan.joint, part.modalities[0])):
                rows = own
            else:
                exposed = max(exposed, own.total(), FEWEST_LENT)
                part = part.model_copy(update={"borrows": True})
        parts.append(part)
        covered.append(rows)
    lending = min(MOST_LENT, 2 * exposed / max(sum(complete.values()), 1))
    return plan.model_copy(update={"parts": parts, "lending": lending}), covered

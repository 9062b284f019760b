"""Add the sums of this node's features to the fleet's."""

from client_app.learning.local_sums import bounded_sums, part_weights, standard_sums
from client_app.learning.veil import class_weights
from client_app.workbench import Workbench
from fedweave_core.protocol.messages.base import Contribution
from fedweave_core.protocol.messages.statistics import SumStatistics
from fedweave_core.protocol.policy import VEIL_RANGE


def statistics(request: SumStatistics, bench: Workbench) -> Contribution:
    samples, plan, vectors = bench.splits[request.plan.split], request.plan, {}
    for slot in bench.slots(request):
        part, veil = plan.parts[int(slot)], request.veils[int(slot)]
        weights = part_weights(plan, part, samples, bench.spec) * class_weights(samples, veil)
        if plan.bounded:
            moments = bounded_sums(part, samples, weights / VEIL_RANGE if veil else weights)
        else:
            moments = standard_sums(part, samples, weights, request.mean, request.factor)
        vectors[slot] = moments.flatten()
    return Contribution(addends=bench.contribute(request, vectors))

"""Add the sums of this node's features to the fleet's."""

from client_app.learning.local_sums import part_weights, standard_sums
from client_app.workbench import Workbench
from fedweave_core.protocol.messages.base import Contribution
from fedweave_core.protocol.messages.statistics import SumStatistics
from fedweave_core.protocol.policy import VEIL_RANGE


def statistics(request: SumStatistics, bench: Workbench) -> Contribution:
    samples, plan, vectors = bench.splits[request.plan.split], request.plan, {}
    for slot in bench.slots(request):
        part, veil = plan.parts[int(slot)], request.veils[int(slot)]
        heaviest = VEIL_RANGE if veil else bench.row_weights.heaviest
        weights = bench.weights(samples, veil).clip(max=heaviest)
        weights *= part_weights(plan, part, samples, bench.spec)
        vectors[slot] = standard_sums(
            part, samples, weights, request.mean, request.factor
        ).flatten()
    return Contribution(addends=bench.contribute(request, vectors))

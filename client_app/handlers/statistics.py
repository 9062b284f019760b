"""Add the sums of this node's training features to the fleet's."""

from client_app.learning.local_sums import bounded_sums, part_weights, standard_sums
from client_app.learning.veil import class_weights
from client_app.workbench import Workbench
from fedweave_core.protocol.messages.base import Contribution
from fedweave_core.protocol.messages.statistics import SumStatistics


def statistics(request: SumStatistics, bench: Workbench) -> Contribution:
    training, vectors = bench.splits["train"], {}
    for slot in bench.slots(request):
        part = request.plan.parts[int(slot)]
        weights = part_weights(part, training, bench.spec)
        if request.plan.bounded:
            moments = bounded_sums(part, training, weights)
        else:
            weights *= class_weights(training, request.veils[int(slot)])
            moments = standard_sums(part, training, weights, request.mean, request.factor)
        vectors[slot] = moments.flatten()
    return Contribution(addends=bench.contribute(request, vectors))

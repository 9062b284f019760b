"""Try the start's candidates on this node's validation samples."""

from client_app.learning.contests import contest_sums
from client_app.workbench import Workbench
from fedweave_core.protocol.messages.base import Contribution
from fedweave_core.protocol.messages.trial import Trial


def trial(request: Trial, bench: Workbench) -> Contribution:
    validation, vectors = bench.splits["val"], {}
    centred = (validation.raw - request.centre).clip(-request.reach, request.reach)
    for slot in bench.slots(request):
        contest, weights = (
            request.contests[int(slot)],
            bench.weights(validation, request.veils[int(slot)]),
        )
        vectors[slot] = contest_sums(
            contest, validation, centred, request.prior, weights, bench.spec
        )
    return Contribution(addends=bench.contribute(request, vectors))

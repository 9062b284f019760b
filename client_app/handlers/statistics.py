"""Send the sums of the training features."""

import numpy as np

from client_app.learning.local_sums import local_statistics
from client_app.workbench import Workbench
from fedweave_core.errors import RunError
from fedweave_core.protocol.messages.statistics import Summed, SumStatistics, SumStep


def statistics(request: SumStatistics, bench: Workbench) -> Summed:
    if request.planned_for != bench.data.declaration.revision:
        raise RunError("The data changed while the sums were taken.")

    def sums() -> np.ndarray:
        return local_statistics(request.plan, bench.splits["train"], bench.spec.modalities)

    if request.step:
        reply = bench.participant.respond(request.step.packet, sums)
        return Summed(step=SumStep(header=reply.header, arrays=reply.arrays))
    if request.policy.hides_statistics:
        raise RunError("The server asked for plain statistics, but `secure-sum` is on.")
    return Summed(sums=sums())

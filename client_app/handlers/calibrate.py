"""Count this node's samples by how unusual they are."""

from client_app.workbench import Workbench
from fedweave_core.protocol.messages.base import Contribution
from fedweave_core.protocol.messages.calibrate import Calibrate
from models.familiarity import histograms


def calibrate(request: Calibrate, bench: Workbench) -> Contribution:
    spec, vectors = bench.spec, {}
    for name in bench.slots(request):
        training, validation = (
            histograms(
                request.sensors[name],
                samples.raw[:, spec.columns[name]],
                bench.weights(samples) * (samples.trust[:, spec.modalities.index(name)] == 1),
            )
            for samples in (bench.splits["train"], bench.splits["val"])
        )
        vectors[name] = (training + validation).ravel()
    return Contribution(addends=bench.contribute(request, vectors))

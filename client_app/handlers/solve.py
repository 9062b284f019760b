"""Solve the start for the sensors that only this device has."""

from collections.abc import Sequence

from client_app.learning.own_start import solve_alone
from client_app.workbench import Workbench
from fedweave_core.modality import set_name
from fedweave_core.protocol.messages.solve import OwnClassifier, SolveAlone, Solved
from models.linear_start import LinearClassifier, Solution


def solve(request: SolveAlone, bench: Workbench) -> Solved:
    def sent(members: Sequence[str], linear: LinearClassifier, own: Solution) -> OwnClassifier:
        """Around the fleet's centre, since the device's own is a statistic of its samples."""
        shift = (request.centre.astype(float) - own.centre)[bench.spec.columns_of(members)]
        bias = linear.bias + shift @ linear.weights
        return OwnClassifier(weights=linear.weights, bias=bias.astype("float32"))

    singles: dict[str, OwnClassifier] = {}
    sets: dict[str, OwnClassifier] = {}
    for device, modalities in request.owners.items():
        training, validation = (
            samples.select(samples.owners == bench.data.numbers[device])
            for samples in (bench.splits["train"], bench.splits["val"])
        )
        spared = "val" in request.splits
        own = solve_alone(modalities, training, validation, bench.spec, spared, bench.row_weights)
        singles |= {name: sent([name], linear, own) for name, linear in own.singles.items()}
        sets |= {set_name(names): sent(names, linear, own) for names, linear in own.sets.items()}
    return Solved(singles=singles, sets=sets)

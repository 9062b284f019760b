"""Have a sensor's only owner solve the start for it."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from fedweave_core.errors import RunError
from fedweave_core.modality import set_members
from fedweave_core.progress import log
from fedweave_core.protocol.messages.solve import OwnClassifier, SolveAlone
from fedweave_core.samples import Split
from models.linear_start import LinearClassifier, Solution
from server_app.nodes.fleet import Fleet
from server_app.nodes.traffic import array_bytes
from server_app.sums.coverage import SamplesBySet
from server_app.sums.summation import ATTEMPTS


def solved_by_owners(
    fleet: Fleet, modalities: Sequence[str], centre: np.ndarray, splits: Sequence[Split]
) -> Solution:
    """Each modality's classifiers, from the device that has the most samples of it."""
    singles: dict[str, LinearClassifier] = {}
    sets: dict[tuple[str, ...], LinearClassifier] = {}
    prior, owners = np.zeros(len(fleet.spec.classes)), defaultdict(list)
    if not modalities:
        return Solution(centre, prior, singles, sets)
    fleet.settle()
    held = SamplesBySet(fleet, "train", [fleet.names[device] for device in fleet.available])
    for name in modalities:
        if rows := held.having([name]).rows:
            owners[owner := max(sorted(rows), key=rows.__getitem__)].append(name)
            if "val" not in splits:
                log.info("Only %s has enough of '%s', so it solves for it by itself.", owner, name)

    for attempt in range(ATTEMPTS):
        if attempt:
            fleet.settle()
        requests = {
            node: SolveAlone(**fleet.data_fields, owners=asked, centre=centre, splits=list(splits))
            for node, hosted in fleet.hosted.items()
            if (asked := {device: names for device, names in owners.items() if device in hosted})
        }
        for node, reply in fleet.requests.ask(requests, quorum=1).items():
            fleet.traffic.imagine(requests[node].owners, up=array_bytes(reply), down=centre.nbytes)
            singles |= {name: _linear(own) for name, own in reply.singles.items()}
            for name, own in reply.sets.items():
                members = tuple(m for m in fleet.spec.modalities if m in set_members(name))
                sets[members] = _linear(own)
            for device in requests[node].owners:
                del owners[device]
        if not owners:
            return Solution(centre, prior, singles, dict(sorted(sets.items())))
    raise RunError(
        f"{', '.join(owners)} did not send the start for the sensors that no other device has. "
        "Run `fedweave doctor` there, and resume the run."
    )


def _linear(own: OwnClassifier) -> LinearClassifier:
    return LinearClassifier(own.weights, own.bias)

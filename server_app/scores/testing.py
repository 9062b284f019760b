"""Test the chosen model on the nodes."""

from dataclasses import replace

import numpy as np

from fedweave_core.errors import RunError
from fedweave_core.metrics import tally_of
from fedweave_core.modality import set_members, set_name
from fedweave_core.protocol.declaration import Declaration
from fedweave_core.protocol.messages.score import COMMON, CONFUSION, EVERYTHING, Scored, ScoreModel
from fedweave_core.readers.names import name_key
from fedweave_core.score_text import named
from fedweave_core.stored.model_file import StoredModel
from server_app.nodes.fleet import Fleet
from server_app.scores.counts import Counts, Measure
from server_app.sums.coverage import SamplesBySet
from server_app.sums.summation import Summation, Wanted


def count_hits(model: StoredModel, left_out: list[str], summation: Summation) -> Counts:
    """With all modalities, each alone, all but one, and each set that a device owns."""
    fleet, names = summation.fleet, model.spec.modalities
    fleet.requests.idle_nodes()
    fleet.settle()
    ready, held = fleet.requests.ready, SamplesBySet(fleet, "test")
    owned = sorted({set_name(device.modalities) for device in fleet.devices.values()})
    but_one = [set_name(set(names) - {name}) for name in names if len(names) > 1]
    sets = {n: held.having(set_members(n)) for n in [set_name(names), *names, *but_one, *owned]}
    # Common samples are nobody's. A fold may test one device, but its counts are only pooled.
    if unhidden := fleet.common_test or bool(fleet.settings.folds):
        sets = {name: replace(covered, veil="") for name, covered in sets.items()}
    veils = {name: covered.veil for name, covered in sets.items()}
    request = ScoreModel(
        **fleet.data_fields, start=model.start, models=model.models, sets=veils, left_out=left_out
    )
    slots = [request.confusion_slot(), *map(request.set_slot, sets)]
    wanted = [
        Wanted(slot, None if unhidden else covered.devices, covered.topic)
        for slot, covered in zip(slots, [held.having(), *sets.values()], strict=True)
    ]
    outcome = summation.insist(request, wanted, everyone=True)
    nodes = ready | fleet.requests.roster.declarations
    heard = {
        n: r
        for n, r in outcome.replies.items()
        if n in nodes and _speaks_for_itself(nodes[n], r, fleet)
    }
    replies = list(heard.values())
    if not replies or len(replies) < fleet.settings.quorum * len(ready):
        raise RunError("Too few devices sent their test scores. Resume the run to ask again.")
    testers = {name for name, device in fleet.devices.items() if device.declared.rows.get("test")}
    absent = sorted(testers.difference(d.name for node in heard for d in nodes[node].devices))
    if absent and len(absent) == len(testers):  # a finished run is never tested again
        raise RunError(
            f"No device with test samples sent its scores: {named(absent)}. "
            "Resume the run to ask again."
        )

    classes, confusion = request.classes, None
    tallies = {n: total.values.reshape(-1, len(classes)) for n, total in outcome.totals.items()}
    if CONFUSION in tallies and tallies[CONFUSION].any():
        confusion = tallies[CONFUSION].astype(int)
        tallies[EVERYTHING] = tally_of(confusion)
    owners = np.array([owner for reply in replies for owner in reply.owners], str)
    moments = np.concatenate([reply.moments for reply in replies])
    macro_f1 = np.concatenate([reply.macro_f1 for reply in replies])
    return Counts(
        classes=classes,
        measures={
            name: Measure.of(owners, moments[:, index], macro_f1[:, index], tallies.get(name))
            for index, name in enumerate(request.measures)
        },
        confusion=confusion,
        test_only=_never_trained(left_out, fleet),
        unscored=sum(reply.unscored for reply in replies),
        absent=absent,
        held_out=fleet.held_out,
        grouping=fleet.grouping,
        groups=fleet.test_groups,
        dropped_copies=fleet.dropped_copies,
    )


def _speaks_for_itself(node: Declaration, reply: Scored, fleet: Fleet) -> bool:
    """A node has scores only for the devices that it hosts."""
    owners = {device.name for device in node.devices}
    if not fleet.hosting.device_per_node:
        owners.add(COMMON)
    if not (sound := owners.issuperset(reply.owners)):
        fleet.requests.drop(node.name, "it sent another device's scores")
    return sound


def _never_trained(left_out: list[str], fleet: Fleet) -> list[str]:
    """Real devices do not tell what they train on, so nothing is claimed of them."""
    counts = [device.declared.class_counts for device in fleet.devices.values()]
    trained = {name_key(name) for own in counts for name in own or ()}
    return [name for name in left_out if trained and name_key(name) not in trained]

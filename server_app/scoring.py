"""Test the chosen model on the nodes."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np

from fedweave_core.errors import RunError
from fedweave_core.metrics import Score, score
from fedweave_core.modality import set_members, set_name
from fedweave_core.protocol.messages.score import CONFUSION, ScoreModel
from fedweave_core.stored.model_file import StoredModel
from server_app.sums.coverage import SamplesBySet
from server_app.sums.summation import Summation, Wanted

METRICS = ("accuracy", "macro_f1")


def score_model(model: StoredModel, left_out: list[str], summation: Summation) -> dict[str, Any]:
    """A device is scored on its own test samples, or on the common ones with its modalities."""
    fleet, names = summation.fleet, model.spec.modalities
    fleet.requests.idle_nodes()
    fleet.settle()
    ready, common = fleet.requests.ready, fleet.common_test
    owned = {name: set_name(device.modalities) for name, device in sorted(fleet.devices.items())}
    but_one = [set_name(set(names) - {name}) for name in names if len(names) > 1]
    held = SamplesBySet(fleet, "test")
    sets = {
        name: held.on_owners_of(set_members(name))
        for name in [set_name(names), *names, *but_one, *sorted(set(owned.values()))]
    }
    veils = {name: covered.veil for name, covered in sets.items()}
    request = ScoreModel(
        **fleet.data_fields, start=model.start, models=model.models, sets=veils, left_out=left_out
    )
    slots = [request.confusion_slot(), *map(request.set_slot, sets)]
    wanted = [
        Wanted(slot, None if common else covered.devices, covered.topic)
        for slot, covered in zip(slots, [held.having(), *sets.values()], strict=True)
    ]
    outcome = summation.insist(request, wanted, everyone=True)
    if len(outcome.replies) < fleet.settings.quorum * len(ready):
        raise RunError("Too few devices sent their test scores. Resume the run to ask again.")

    known = len(model.spec.classes)
    confusion, tallies = None, {name: total.values for name, total in outcome.totals.items()}
    if CONFUSION in tallies:
        confusion = tallies[CONFUSION].astype(int).reshape(len(request.classes), -1)
        tallies[CONFUSION] = np.stack([confusion.diagonal(), confusion.sum(0), confusion.sum(1)])
    own = {n: [Score(*row) for row in r.scores.tolist()] for n, r in outcome.replies.items()}
    everything, *of_sets = (
        _pooled([scores[index] for scores in own.values()], tallies.get(slot.name))
        for index, slot in enumerate(slots)
    )
    by_set, owners = dict(zip(sets, of_sets, strict=True)), Counter(owned.values())
    if common:
        by_device = {device: by_set[name] for device, name in owned.items()}
    else:
        by_device = {name: own[d.node][0] for name, d in fleet.devices.items() if d.node in own}
    return {
        **_numbers(everything),
        **_over_devices([result for result in by_device.values() if result.samples]),
        "test_samples": everything.samples,
        "pooled_test_samples": 0 if confusion is None else int(confusion.sum()),
        "unscored_test_samples": sum(reply.unscored for reply in outcome.replies.values()),
        "by_modalities": {
            name: {**_numbers(result), "devices": owners[name]}
            for name, result in by_set.items()
            if result.samples
        },
        "classes": model.spec.classes,
        "confusion": None if confusion is None else confusion[:known, :known].tolist(),
        "devices": [
            {
                **{
                    k: v
                    for k, v in fleet.devices[name].declared.described().items()
                    if v is not None
                },
                **_numbers(by_device.get(name)),
            }
            for name in owned
        ],
    }


def _pooled(own: Sequence[Score], tally: np.ndarray | None) -> Score:
    """Macro-F1 is always that of the pooled counts. Where one node has them all, it is its own."""
    own = [result for result in own if result.samples]
    samples = round(sum(result.samples for result in own))
    accuracy = sum(round(result.samples * result.accuracy) for result in own) / (samples or 1)
    if len(own) == 1 or tally is None:
        return Score(samples, accuracy, own[0].macro_f1 if len(own) == 1 else None)
    return Score(samples, accuracy, score(tally.reshape(3, -1)).macro_f1)


def _numbers(result: Score | None) -> dict[str, float | None]:
    return {m: getattr(result, m) if result and result.samples else None for m in METRICS}


def _over_devices(scores: list[Score]) -> dict[str, float | None]:
    return {
        f"{name}_{metric}": float(combine([getattr(s, metric) for s in scores])) if scores else None
        for metric in METRICS
        for name, combine in (("mean", fmean), ("worst", min))
    }

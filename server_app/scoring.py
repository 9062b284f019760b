"""Test the chosen model on the nodes, and write the scores up."""

from collections import Counter
from collections.abc import Mapping
from statistics import fmean
from typing import Any

import numpy as np

from fedweave_core.errors import RunError
from fedweave_core.metrics import Score
from fedweave_core.modality import set_name
from fedweave_core.protocol.messages.score import ScoreModel
from fedweave_core.protocol.scores import pooled_score
from fedweave_core.stored.model_file import StoredModel
from server_app.nodes.fleet import Fleet, device_id

METRICS = ("accuracy", "macro_f1")


def score_model(model: StoredModel, fleet: Fleet) -> dict[str, Any]:
    """A device is scored on its own test samples, or on the common ones with its modalities."""
    fleet.requests.idle_nodes()
    fleet.refresh()
    names, ready = model.spec.modalities, fleet.requests.ready
    owned = {key: set_name(device.modalities) for key, device in fleet.devices.items()}
    but_one = [set_name(set(names) - {name}) for name in names if len(names) > 1]
    sets = list(dict.fromkeys([set_name(names), *names, *but_one, *sorted(owned.values())]))
    request = ScoreModel(
        spec=fleet.spec, policy=fleet.policy, start=model.start, models=model.models, sets=sets
    )
    replies = fleet.requests.ask(dict.fromkeys(ready, request), quorum=1)
    if len(replies) < fleet.settings.quorum * len(ready):
        raise RunError("Too few devices sent their test scores. Resume the run to ask again.")
    everything, *of_sets = (
        pooled_score([reply.scores[index] for reply in replies.values()])
        for index in range(1 + len(sets))
    )
    by_set, owners = dict(zip(sets, of_sets, strict=True)), Counter(owned.values())
    if fleet.hosting.common_test:
        by_device = {key: by_set[name] for key, name in owned.items()}
    else:
        by_device = {device_id(ready[n].name): Score(*r.scores[0]) for n, r in replies.items()}
    confusions = [reply.confusion for reply in replies.values() if reply.confusion is not None]
    return {
        **_numbers(everything),
        **_over_devices([score for score in by_device.values() if score.samples]),
        "test_samples": everything.samples,
        "by_modalities": {
            name: {**_numbers(score), "devices": owners[name]}
            for name, score in by_set.items()
            if score.samples
        },
        "classes": model.spec.classes,
        "confusion": np.sum(confusions, axis=0).tolist() if confusions else None,
        "devices": [
            {**device.declared.model_dump(exclude_none=True), **_numbers(by_device.get(key))}
            for key, device in sorted(fleet.devices.items(), key=lambda item: item[1].declared.name)
        ],
    }


def describe(summary: Mapping[str, Any]) -> str:
    """The scores as users see them at the end of a run."""
    if summary["macro_f1"] is None:
        return "There are no scores, because no device has test samples."
    lines = [
        f"Test scores {_origin(summary)}:",
        f"  accuracy  {summary['accuracy']:.4f}",
        f"  macro-F1  {summary['macro_f1']:.4f}",
    ]
    if summary["mean_macro_f1"] is not None:
        scored = sum(device["macro_f1"] is not None for device in summary["devices"])
        lines.append(
            f"  macro-F1 over {scored} devices: "
            f"mean {summary['mean_macro_f1']:.4f}, worst {summary['worst_macro_f1']:.4f}"
        )
    if len(summary["by_modalities"]) > 1:
        by_set = list(summary["by_modalities"].items())[:15]
        lines += [f"  macro-F1 with {name}: {scores['macro_f1']:.4f}" for name, scores in by_set]
    if privacy := summary["privacy"]:
        lines.append(
            f"  privacy spent: epsilon {privacy['epsilon']:.3g}, delta {privacy['delta']:g}"
        )
    return "\n".join(lines)


def _origin(summary: Mapping[str, Any]) -> str:
    if summary["privacy"]:
        return f"after round {summary['rounds']}"
    if not summary["best_round"]:
        return f"of the {summary['start']} start, which no round beat on validation data"
    return f"at round {summary['best_round']} of {summary['rounds']}, chosen on validation data"


def _numbers(score: Score | None) -> dict[str, float | None]:
    return {m: float(getattr(score, m)) if score and score.samples else None for m in METRICS}


def _over_devices(scores: list[Score]) -> dict[str, float | None]:
    return {
        f"{name}_{metric}": float(combine([getattr(s, metric) for s in scores])) if scores else None
        for metric in METRICS
        for name, combine in (("mean", fmean), ("worst", min))
    }

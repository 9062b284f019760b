"""Test the chosen model on the nodes, and write the scores up."""

from collections import Counter
from collections.abc import Mapping
from statistics import fmean
from typing import Any

import numpy as np

from fedweave_core.errors import RunError
from fedweave_core.metrics import Score
from fedweave_core.modality import set_name
from fedweave_core.protocol.model_spec import MAX_SAMPLES
from fedweave_core.protocol.packet import Packet
from fedweave_core.stored.model_file import StoredModel
from server_app.checks import checked_array, pool_scores, read_scores
from server_app.nodes.device_grid import DeviceGrid, device_id

METRICS = ("accuracy", "macro_f1")


def score_model(model: StoredModel, grid: DeviceGrid) -> dict[str, Any]:
    """A simulated device is scored on all test samples, a real one on its own."""
    fleet, names, classes = grid.fleet, model.spec.modalities, len(model.spec.classes)
    fleet.idle_nodes()
    fleet.wait_for_nodes()
    grid.update_roster()
    owned = {key: set_name(grid.modalities_of(key)) for key in grid.devices}
    but_one = [set_name(set(names) - {name}) for name in names if len(names) > 1]
    sets = list(dict.fromkeys([set_name(names), *names, *but_one, *sorted(owned.values())]))

    def read(node: int, reply: Packet) -> tuple[np.ndarray, np.ndarray | None]:
        scores = read_scores(reply, 1 + len(sets), classes, simulated=fleet.simulated)
        if not fleet.simulated:
            return scores, None
        return scores, checked_array(reply, "confusion", (classes, classes), MAX_SAMPLES)

    packet, ready = model.to_packet(), fleet.ready
    request = fleet.request("test", packet.arrays, models=list(model.models), sets=sets)
    replies = fleet.ask(dict.fromkeys(ready, request), read, quorum=1)
    if len(replies) < fleet.settings.quorum * len(ready):
        raise RunError("Too few devices sent their test scores. Resume the run to ask again.")
    scores = {node: own for node, (own, _) in replies.items()}
    by_set = {name: pool_scores(scores, 1 + index) for index, name in enumerate(sets)}
    if fleet.simulated:
        by_device = {key: by_set[name] for key, name in owned.items()}
    else:
        by_device = {device_id(ready[node].name): Score(*own[0]) for node, own in scores.items()}
    confusions = [confusion for _, confusion in replies.values() if confusion is not None]
    owners, everything = Counter(owned.values()), pool_scores(scores, 0)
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
            {**device.model_dump(exclude_none=True), **_numbers(by_device.get(key))}
            for key, device in sorted(grid.devices.items(), key=lambda item: item[1].name)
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

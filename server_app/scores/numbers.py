"""From the counts of a test to the scores in `summary.json`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from fedweave_core.intervals import (
    DEVICES_FOR_AN_INTERVAL,
    Moments,
    gain_interval,
    macro_f1_interval,
    share_interval,
)
from fedweave_core.metrics import Score
from fedweave_core.modality import set_name
from fedweave_core.protocol.messages.score import (
    COMMON,
    EVERYTHING,
    OWN,
    gain_of,
    with_sensor,
    with_set,
)
from fedweave_core.protocol.model_spec import ModelSpec
from server_app.nodes.fleet import HostedDevice
from server_app.scores.counts import Counts, Measure

METRICS = ("accuracy", "macro_f1")


def scores_of(
    counts: Counts, spec: ModelSpec, devices: Mapping[str, HostedDevice]
) -> dict[str, Any]:
    """A device is scored on its own test samples, or else on a common split with its modalities."""
    measures, confusion, known = counts.measures, counts.confusion, len(spec.classes)
    everything, unit = measures[EVERYTHING], _unit(counts)

    pieces = max(1, everything.over_groups.groups / counts.groups) if counts.groups else 1

    def moments(measure: Measure) -> Moments:
        return measure.over_devices if unit == "devices" else measure.over_groups.joined(pieces)

    owned = {name: set_name(device.modalities) for name, device in sorted(devices.items())}
    owners, prefix = Counter(owned.values()), with_set("")
    by_set = {
        name.removeprefix(prefix): measure
        for name, measure in measures.items()
        if name.startswith(prefix) and len(measure.owners)
    }
    pooled = {name: measure.pooled for name, measure in by_set.items()}
    own, stand_ins = measures[OWN].by_device, pooled if COMMON in everything.owners else {}
    by_device = {name: own.get(name) or stand_ins.get(held) for name, held in owned.items()}
    hits, samples = moments(everything), everything.pooled.samples
    pooled_samples = 0 if confusion is None else int(confusion.sum())
    whole = confusion if 0 < samples == pooled_samples else None
    tested = {} if whole is None else dict(zip(counts.classes, whole.sum(1).tolist(), strict=True))
    return {
        **numbers_of(everything.pooled),
        "intervals": {
            "over": unit,
            "count": round(hits.groups),
            "accuracy": share_interval(hits),
            "macro_f1": None if whole is None else macro_f1_interval(whole, hits),
        },
        **over_devices([numbers_of(result) for result in by_device.values()]),
        "test_samples": samples,
        "pooled_test_samples": pooled_samples,
        "unscored_test_samples": counts.unscored,
        "absent_testers": counts.absent,
        "held_out": counts.held_out,
        "dropped_copies": counts.dropped_copies,
        "test_only_classes": [name for name in counts.test_only if tested.get(name, 1)],
        "untested_classes": [name for name in spec.classes if tested.get(name) == 0],
        "by_modalities": {
            name: {
                **numbers_of(pooled[name]),
                "interval": share_interval(moments(measure)),
                "test_samples": pooled[name].samples,
                "devices": owners[name],
            }
            for name, measure in by_set.items()
        },
        "sensors": {
            name: _worth(moments(measures[with_sensor(name)]), moments(measures[gain_of(name)]))
            if gain_of(name) in measures
            else None
            for name in spec.modalities
        },
        "classes": spec.classes,
        "confusion": None if confusion is None else confusion[:known, :known].tolist(),
        "devices": [
            {
                **{k: v for k, v in devices[name].declared.described().items() if v is not None},
                **numbers_of(result),
                "test": result and ("own" if name in own else "common"),
                "test_samples": result.samples if result else 0,
            }
            for name, result in by_device.items()
        ],
    }


def _unit(counts: Counts) -> str:
    """What the intervals take as independent."""
    held_out, devices = (
        counts.held_out.get("test"),
        set(counts.measures[EVERYTHING].owners.tolist()),
    )
    many = len(devices) >= DEVICES_FOR_AN_INTERVAL and counts.grouping != "groups"
    if COMMON not in devices and (held_out == "devices" or many):
        return "devices"
    return "samples" if counts.grouping == "rows" else counts.grouping


def _worth(hits: Moments, gains: Moments) -> dict[str, Any] | None:
    """Accuracy with and without a sensor, on the same samples."""
    if not (hits.n and gains.n):
        return None
    return {
        "with": hits.mean,
        "without": (hits.x - gains.x) / hits.n,
        "gain": gains.mean,
        "interval": gain_interval(gains),
        "count": round(gains.groups),
        "test_samples": round(gains.n),
    }


def numbers_of(result: Score | None) -> dict[str, float | None]:
    return {m: getattr(result, m) if result and result.samples else None for m in METRICS}


def over_devices(scores: Sequence[Mapping[str, Any]]) -> dict[str, float | None]:
    values = {m: [s[m] for s in scores if s[m] is not None] for m in METRICS}
    return {
        f"{name}_{metric}": float(combine(own)) if own else None
        for metric, own in values.items()
        for name, combine in (("mean", fmean), ("worst", min))
    }

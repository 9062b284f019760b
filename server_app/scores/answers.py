"""A user's three questions, answered in sentences from a run's summary."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fedweave_core.intervals import mean_gain_interval
from fedweave_core.score_text import counted, digits_for_samples, points, share, share_within
from server_app.nodes.hosting import hosting_in

Summary = Mapping[str, Any]

MODELS = ("alone", "shared", "personal")
NEGLIGIBLE = 0.01  # a difference in accuracy that is known to be smaller is called none
FEW_GROUPS = 5  # in a test split; cross-validation would tell much more


class Answer(NamedTuple):
    """The verdict comes first, and then what it rests on."""

    question: str
    paragraphs: list[str]


def answers(summary: Summary) -> list[Answer]:
    """Empty for a run without test scores, and for one from before they were measured."""
    if summary.get("accuracy") is None or "intervals" not in summary:
        return []
    return [
        Answer("Is federating better than training alone?", _federating(summary)),
        Answer("Is each sensor worth having?", _sensors(summary)),
        Answer("How will it do on a new person?", _new_person(summary)),
    ]


def compared_devices(summary: Summary) -> list[Mapping[str, Any]]:
    """Those that have a score alone, shared and personal."""
    devices = (summary.get("own_data") or {}).get("devices", [])
    return [device for device in devices if all(device[model] for model in MODELS)]


def _federating(summary: Summary) -> list[str]:
    if not (own_data := summary.get("own_data")):
        return ["Not measured, since the run had `personal: false`."]
    if len(summary["devices"]) == 1:
        return ["There is only one device, so nothing was federated."]
    if not (devices := compared_devices(summary)):
        return [
            "Not measured: no device has both training samples and test samples. "
            "With a `group` column and `folds`, each is tested on groups of its own."
        ]
    common = own_data["test"] == "common"
    samples = np.array([device["test_samples"] for device in devices])
    alone, *federated = (np.array([d[m]["accuracy"] for d in devices]) for m in MODELS)
    shared, personal = (mean_gain_interval(f - alone, samples, shared=common) for f in federated)
    digits = digits_for_samples(samples.max() if common else samples.sum())
    verdicts = {
        (1, 1): "Yes.",
        (-1, 1): "Yes with personal models, but the shared model itself is worse than none.",
        (0, 1): "Yes, with personal models.",
        (1, 0): "Yes, with the shared model.",
        (1, -1): "Yes, with the shared model.",
        (-1, -1): "No, the devices do better alone.",
        (-1, 0): "Not clearly, and the shared model by itself is worse than training alone.",
    }
    verdict = verdicts.get((_sign(shared), _sign(personal)), "This test cannot tell.")
    if _is_negligible(personal) and not _sign(personal) and _sign(shared) <= 0:
        verdict = "No: with personal models it is as good as training alone, and no better."
    with_shared, with_personal = (
        f"{share(scores.mean(), digits)} with {what}, {points((scores - alone).mean(), interval)}"
        for scores, interval, what in zip(
            federated, (shared, personal), ("the shared model", "personal models"), strict=True
        )
    )
    scope = counted(len(devices), "devices")
    if own_data["fleet_devices"] > len(devices):
        scope = f"{len(devices):,} of the {own_data['fleet_devices']:,} devices"
    paragraphs = [
        f"{verdict} The mean accuracy of {scope} is {share(alone.mean(), digits)} alone; "
        f"{with_shared}; and {with_personal}."
    ]
    if common:
        paragraphs.append(
            "The devices have no test samples of their own, so the common test split stood in. "
            "That favours the shared model, since it is not what each device meets."
        )
    return paragraphs


def _sensors(summary: Summary) -> list[str]:
    if len(sensors := summary["sensors"]) == 1:
        return [f"There is only one, {next(iter(sensors))}."]
    return [f"{name}: {_sensor(name, worth, summary)}" for name, worth in sensors.items()]


def _sensor(name: str, worth: Mapping[str, Any] | None, summary: Summary) -> str:
    if not worth:
        beside = " beside another sensor" * (name in summary["by_modalities"])
        return f"not measured, as no test sample has it{beside}."
    interval = worth["interval"]
    verdict = {1: "yes", -1: "no, it does harm", 0: "this test cannot tell"}[_sign(interval)]
    if _is_negligible(interval):
        verdict = "it makes under a point of difference"
    digits = 3 if _is_negligible(interval) else digits_for_samples(worth["test_samples"])
    return (
        f"{verdict}. Accuracy is {share(worth['with'], digits)} with it and "
        f"{share(worth['without'], digits)} without, {points(worth['gain'], interval)}, on the "
        f"same {counted(worth['test_samples'], 'samples')}."
    )


def _new_person(summary: Summary) -> list[str]:
    held_out, intervals = summary["held_out"].get("test"), summary["intervals"]
    folds = "set `folds: 5`"
    if not hosting_in(summary).cross_validates:
        folds += " in a simulation"
    if held_out not in ("groups", "devices"):
        reason = (
            "Nothing says whether the test samples come from other people than those in training"
            if held_out in ("given", None)
            else f"The test holds out {held_out}, not people, so its score may flatter"
        )
        remedy = "" if summary.get("folds") else f", and {folds}"
        return [f"Not measured. {reason}. Name the people in a `group` column{remedy}."]
    count = intervals["count"] if intervals["over"] == held_out else 0
    accuracy = share_within(summary["accuracy"], intervals["accuracy"] if count else None)
    unseen = counted(count, held_out) if count else held_out
    paragraphs = [
        f"The shared model's accuracy is {accuracy} on {unseen} that it had not seen. "
        f"If {held_out} are people, expect that on average; one person may do worse."
    ]
    if 0 < count < FEW_GROUPS and not summary.get("folds"):
        paragraphs.append(f"That is too few to rely on. To test on every one, {folds}.")
    return paragraphs


def _sign(interval: Sequence[float] | None) -> int:
    """0 unless the whole interval lies on one side of zero."""
    return (interval[0] > 0) - (interval[1] < 0) if interval else 0


def _is_negligible(interval: Sequence[float] | None) -> bool:
    return bool(interval and max(map(abs, interval)) < NEGLIGIBLE)

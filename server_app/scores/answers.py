"""A user's three questions, answered in sentences from a run's summary."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from fedweave_core.intervals import Interval, mean_gain_interval
from fedweave_core.score_text import counted, digits_for, points, share, share_within
from server_app.nodes.hosting import hosting_in

Summary = Mapping[str, Any]

MODELS = ("alone", "shared", "personal")
NEGLIGIBLE = 0.01  # a difference in accuracy that is known to be smaller is called none
FEW_GROUPS = 5  # in a test split; cross-validation would tell much more

# By how the shared and the personal models compare with training alone: worse, unclear or better.
_VERDICTS = {
    (1, 1): "Yes.",
    (1, 0): "Yes, with the shared model.",
    (1, -1): "Yes, with the shared model.",
    (0, 1): "Yes, with personal models.",
    (-1, 1): "Yes with personal models, but the shared model by itself is worse.",
    (-1, 0): "Not clearly, and the shared model by itself is worse.",
    (-1, -1): "No, the devices do better alone.",
}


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


def devices_differ(summary: Summary) -> bool:
    """Devices with the same modalities all get the same score on a common test split."""
    scored = [device for device in summary["devices"] if device["macro_f1"] is not None]
    return len({(d.get("test") == "common" or d["name"], *d["modalities"]) for d in scored}) > 1


def _federating(summary: Summary) -> list[str]:
    if len(summary["devices"]) == 1:
        return ["There is only one device, so nothing was federated."]
    if not (own_data := summary.get("own_data")):
        return ["Not measured, since the run had `personal: false`."]
    if not (devices := compared_devices(summary)):
        return [
            "Not measured: no device has both training samples and test samples.",
            "Give each device some rows whose `split` is `test`.",
        ]
    common = own_data["test"] == "common"
    alone, shared, personal = (fmean(d[m]["accuracy"] for d in devices) for m in MODELS)
    of_shared, of_personal = (_against_alone(m, devices, summary) for m in MODELS[1:])
    digits = digits_for(of_personal)
    verdict = _VERDICTS.get((_sign(of_shared), _sign(of_personal)))
    if _is_negligible(of_personal) and _sign(of_shared) <= 0:
        verdict = "Hardly: personal models are within a point of training alone."
    if not verdict:
        helped = "helped" if max(shared, personal) > alone else "did not help"
        verdict = f"It {helped} here, but this test is too small to be sure."
    if summary.get("dealt_devices"):
        verdict = f"On made-up devices: {verdict[0].lower()}{verdict[1:]}"
    paragraphs = [
        f"{verdict} Mean accuracy is {share(alone, digits)} alone; "
        f"{share(shared, digits)} with the shared model, {points(shared - alone, of_shared)}; and "
        f"{share(personal, digits)} with personal models, {points(personal - alone, of_personal)}."
    ]
    if summary.get("dealt_devices"):
        paragraphs.append(
            "The simulation dealt the samples out, so this tells of that dealing. To measure "
            "your own devices, name them in a `device` column and leave `devices` unset."
        )
    if summary.get("folds") and summary["held_out"].get("test") == "recordings":
        paragraphs.append(
            "A fold that takes a device's only recording of a class counts against training alone."
        )
    if len(devices) < len(summary["devices"]):
        paragraphs.append(
            f"That is on {len(devices):,} of the {len(summary['devices']):,} devices, "
            + "among those that have "
            + ("training samples." if common else "both training and test samples.")
        )
    if common:
        paragraphs.append(
            "No device that trains has test samples of its own, so the common test split stood "
            "in. That favours the shared model, since it is not what each device meets."
        )
    return paragraphs


def _against_alone(model: str, devices: Sequence[Summary], summary: Summary) -> Interval | None:
    """Over devices, or over their folds where each of those has other people."""
    common = summary["own_data"]["test"] == "common"
    by_fold = summary.get("folds") and summary["held_out"].get("test") == "groups" and not common
    tests = [(d, test) for d in devices for test in (d["folds"] if by_fold else [d])]
    gains = np.array([test[model]["accuracy"] - test["alone"]["accuracy"] for _, test in tests])
    of_device, samples = np.array([[own["test_samples"] for own in pair] for pair in tests]).T
    return mean_gain_interval(gains, samples, samples / of_device, shared=common)


def _sensors(summary: Summary) -> list[str]:
    if len(sensors := summary["sensors"]) == 1:
        return [f"There is only one, {next(iter(sensors))}."]
    return [f"{name}: {_sensor(name, worth, summary)}" for name, worth in sensors.items()]


def _sensor(name: str, worth: Mapping[str, Any] | None, summary: Summary) -> str:
    if not worth:
        beside = " beside another sensor" * (name in summary["by_modalities"])
        if summary.get("folds"):  # a fold's model lacks a sensor that only its test has
            return f"not measured, as no fold both trained on it and tested it{beside}."
        return f"not measured, as no test sample has it{beside}."
    interval, digits = worth["interval"], digits_for(worth["interval"])
    if _is_negligible(interval):
        verdict = "hardly, it makes under a point of difference"
    elif _sign(interval):
        verdict = "yes" if _sign(interval) > 0 else "no, it does harm"
    else:
        helped = "helped" if worth["gain"] > 0 else "did not help"
        units = counted(worth["count"], summary["intervals"]["over"])
        verdict = f"it {helped} here, but a test of {units} is too small to be sure"
    return (
        f"{verdict}. Accuracy is {share(worth['with'], digits)} with it and "
        f"{share(worth['without'], digits)} without, {points(worth['gain'], interval)}, on the "
        f"same {counted(worth['test_samples'], 'samples')}."
    )


def _new_person(summary: Summary) -> list[str]:
    held_out, intervals = summary["held_out"].get("test"), summary["intervals"]
    where = "" if hosting_in(summary).cross_validates else " in a simulation"
    if held_out not in ("groups", "devices"):
        return [f"Not measured. {_why_not(summary)}", _how_to_measure(summary, where)]
    count = intervals["count"] if intervals["over"] == held_out else 0
    accuracy = share_within(summary["accuracy"], intervals["accuracy"] if count else None)
    unseen = counted(count, held_out) if count else held_out
    paragraphs = [
        f"The shared model's accuracy is {accuracy} on {unseen} that it had not seen. "
        f"If {held_out} are people, expect that on average; one person may do worse."
    ]
    if 0 < count < FEW_GROUPS and not summary.get("folds"):
        paragraphs.append(
            f"That is too few to rely on. To test on all {held_out}, set `folds`{where}: "
            "5, or their number if that is less."
        )
    return paragraphs


def _why_not(summary: Summary) -> str:
    if (held_out := summary["held_out"].get("test", "given")) != "given":
        return f"The test holds out {held_out}, not people, so expect less than its score."
    if any(device["test"] == "own" and device["samples"] for device in summary["devices"]):
        return "The test samples come from devices that also trained."
    return "Nothing says whether the test samples come from other people than those in training."


def _how_to_measure(summary: Summary, where: str) -> str:
    remedy = "Name the people in a `group` column"
    if summary.get("folds"):
        return f"{remedy}."
    remedy += f", and set `folds: 5`{where}."
    if sum(device["test"] == "own" for device in summary["devices"]) >= FEW_GROUPS:
        remedy += " If each device is one person, `folds` alone is enough."
    return remedy


def _sign(interval: Sequence[float] | None) -> int:
    """0 unless the whole interval lies on one side of zero."""
    return (interval[0] > 0) - (interval[1] < 0) if interval else 0


def _is_negligible(interval: Sequence[float] | None) -> bool:
    return bool(interval and max(map(abs, interval)) < NEGLIGIBLE)

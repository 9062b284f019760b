"""What a model or its scores lack, a sentence each."""

from collections.abc import Iterator, Mapping
from typing import Any

from fedweave_core.score_text import counted, named

_PROTECTED = {
    "device": "one whole device",
    "recording": "one recording, and not a person",
    "sample": "one sample, and not a person or a recording",
}


def caveats(summary: Mapping[str, Any]) -> list[str]:
    topics = (_of_classes, _of_samples, _of_light_devices, _of_completion, _of_privacy)
    return [sentence for topic in topics for sentence in topic(summary)]


def has_noisy_scores(summary: Mapping[str, Any]) -> bool:
    return (summary.get("privacy") or {}).get("scores") == "noisy"


def _of_classes(summary: Mapping[str, Any]) -> Iterator[str]:
    test_only = summary.get("test_only_classes", [])
    if test_only:
        where = "one fold's test split" if summary.get("folds") else "the test split"
        yield f"Only in {where}, so never learned, and counted as errors: {named(test_only)}."
    if classes := sorted(set(summary.get("left_out_classes", [])) - set(test_only)):
        fate = (
            "Only the rounds learn them"
            if classes[0] in summary["classes"]
            else "Their test samples count as errors"
        )
        yield (
            "Left out of the start, for too few training samples in the whole fleet, or none: "
            f"{named(classes)}. {fate}."
        )
    if untested := summary.get("untested_classes"):
        yield f"No test sample has these classes, so no score covers them: {named(untested)}."


def _of_samples(summary: Mapping[str, Any]) -> Iterator[str]:
    if copies := summary.get("dropped_copies"):
        yield (
            f"Left out of validation and test, for repeating rows of another split: "
            f"{counted(copies, 'rows')}."
        )
    if 0 < summary.get("pooled_test_samples", 0) < summary["test_samples"]:
        yield (
            f"Macro-F1 rests on {summary['pooled_test_samples']:,} of the test samples, so "
            "that it cannot be subtracted from an earlier total."
        )
    if absent := summary.get("absent_testers"):
        yield f"These devices' test samples are missing, as they sent no scores: {named(absent)}."
    if unscored := summary.get("unscored_test_samples"):
        yield f"{unscored:,} test samples are not scored: their classes came after the run began."


def _of_light_devices(summary: Mapping[str, Any]) -> Iterator[str]:
    if light := summary.get("light_devices"):
        yield f"These devices are light, so no round has learned from them: {named(light)}."


def _of_completion(summary: Mapping[str, Any]) -> Iterator[str]:
    if failures := (summary.get("completion") or {}).get("failures"):
        name, reason = next(iter(failures.items()))
        yield (
            f"Completion failed on {len(failures)} of the nodes, so images stayed masked there. "
            f"{name}: {reason}"
        )


def _of_privacy(summary: Mapping[str, Any]) -> Iterator[str]:
    if not (privacy := summary.get("privacy")):
        return
    unit = privacy.get("unit", "device")
    yield (
        f"Privacy spent: epsilon {privacy['epsilon']:.3g}, delta {privacy['delta']:g}. "
        f"That protects {_PROTECTED[unit]}."
    )
    if not has_noisy_scores(summary):
        yield "It covers the model only. The scores and the devices' counts are exact."
    if privacy.get("units", 0) < privacy.get("units_needed", 0):
        yield (
            f"The model may be mostly noise: this epsilon takes {privacy['units_needed']:,} or "
            f"more {unit}s, and the fleet has roughly {privacy['units']:,}."
        )
    if missed := privacy.get("missed"):
        yield f"The model lacks these devices, which were away or refused: {named(missed)}."

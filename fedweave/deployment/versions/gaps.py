"""What a finished run has seen, but has not learned from."""

from pathlib import Path
from typing import NamedTuple

from fedweave.deployment.runs import read_summary
from server_app.run_folder import RunFolder

LEAST_COUNT = 1e-6  # samples are weighted


class Gaps(NamedTuple):
    """Devices that were away when the statistics were summed, and classes that only they have."""

    devices: set[str]
    classes: set[str]


def gaps_in(run: Path) -> Gaps:
    """A run without statistics, as with `start: random`, shows none, unless it is private."""
    if not (statistics := RunFolder(run).checkpoints.load_statistics()):
        return Gaps(set((read_summary(run).get("privacy") or {}).get("missed", ())), set())
    devices = {
        device["name"]
        for device in read_summary(run)["devices"]
        if device["samples"] and statistics.modalities.intersection(device["modalities"])
    } - statistics.summed
    spec = statistics.spec
    # The classes of a sensor with one owner are in no total.
    if not devices or statistics.modalities != set(spec.modalities):
        return Gaps(devices, set())
    counted = {
        spec.classes[number]
        for part, moments in statistics.parts("train")
        for number, count in zip(part.classes, moments.counts, strict=False)
        if count > LEAST_COUNT
    }
    return Gaps(devices, set(spec.classes) - counted if counted else set())

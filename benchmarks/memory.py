"""A light node's memory through a whole default run on real nodes, its personal model included."""

import argparse
import re
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil

from benchmarks.local_fleet import SENSORS, LocalFleet, Service, write_watch_manifests
from fedweave.deployment.runs import delivered, read_summary
from fedweave_core.stored.run_layout import PERSONAL_FILE

FLOWER = ("flower-supernode", "flower-superexec", "flwr-clientapp")
WORKER = "worker.loop"
LIGHT = "pi-a"  # which has the most samples
LIMIT_MEGABYTES = 550
PICTURES = 600  # on the light device


def main(options: list[str]) -> dict[str, Any]:
    parser = argparse.ArgumentParser(prog="python -m benchmarks memory", description=__doc__)
    parser.add_argument("--images", action="store_true", help="pictures, not the demo's signals")
    parser.add_argument("--rounds", type=int, help="unset by default, as in any run")
    with tempfile.TemporaryDirectory() as temporary:
        return measure(Path(temporary), **vars(parser.parse_args(options)))


def measure(root: Path, *, images: bool = False, rounds: int | None = None) -> dict[str, Any]:
    """On three nodes, of which the light one cannot import torch."""
    if images:
        modalities = {"picture": {"kind": "image"}}
        manifests = _write_pictures(root / "data")
    else:
        modalities = {name: {"kind": "signal", "rate": 50} for name in ("acc", "gyro")}
        manifests = write_watch_manifests(root / "data", dict.fromkeys(SENSORS, (*modalities,)))
    options = {name: ["--weights"] * images + ["--light"] * (name == LIGHT) for name in manifests}
    settings = {"modalities": modalities, "rounds": rounds}
    fleet = LocalFleet(root, settings, manifests=manifests, options=options)
    (root / "torch.py").write_text("raise ModuleNotFoundError(name='torch')")
    node, memory = fleet.services[LIGHT], PeakMemory(fleet.services[LIGHT])
    node.environment["PYTHONPATH"] = str(root)
    del node.environment["OMP_NUM_THREADS"]  # as on a board

    def observe() -> bool:
        memory.sample()
        return delivered(fleet.run) == set(manifests)

    with fleet.running():
        fleet.wait_until(observe, 3600)
        time.sleep(1)
        memory.sample()
    summary = read_summary(fleet.run)
    return {
        "ratio": round(LIMIT_MEGABYTES / memory.summed(), 2),
        "summed_megabytes": memory.summed(),
        "libraries_once_megabytes": memory.with_libraries_once(),
        "by_process": {kind: _megabytes(peak) for kind, (peak, _) in memory.peaks.items()},
        "training_samples": summary["devices"][0]["samples"],
        "personal": (fleet.bundle(LIGHT) / "state" / "model" / PERSONAL_FILE).exists(),
        **{key: summary[key] for key in ("light_devices", "rounds", "macro_f1")},
    }


class PeakMemory:
    """A node's memory if all its processes peaked at once, from Linux's high-water marks."""

    def __init__(self, node: Service) -> None:
        self.node = node
        self.peaks: dict[str, tuple[int, int]] = {}  # kilobytes: resident, and of that, libraries

    def sample(self) -> None:
        """Where one message's process outlasts the start of the next one's, both count."""
        resident: Counter[str] = Counter()
        for process in self.node.processes():
            with suppress(OSError, psutil.Error):
                command = " ".join(process.cmdline())
                status = Path(f"/proc/{process.pid}/status").read_text()
                sizes = re.findall(r"(?:VmHWM|VmRSS|RssFile):\s*(\d+)", status)
                # A child that has not yet become its own program shares its parent's memory.
                if sizes and process.cmdline() != process.parent().cmdline():
                    highest, now, libraries = map(int, sizes)
                    kind = next((own for own in (*FLOWER, WORKER) if own in command), "other")
                    resident[kind] += now
                    peak = max(highest, resident[kind]), libraries
                    self.peaks[kind] = max(self.peaks.get(kind, peak), peak)

    def summed(self) -> int:
        return _megabytes(sum(peak for peak, _ in self.peaks.values()))

    def with_libraries_once(self) -> int:
        """Flower's three processes map the same ones."""
        libraries = [self.peaks[kind][1] for kind in FLOWER]
        return self.summed() - _megabytes(sum(libraries) - max(libraries))


def _megabytes(kilobytes: int) -> int:
    return round(kilobytes * 1024 / 1e6)


def _write_pictures(folder: Path) -> dict[str, Path]:
    """A camera's frames, with a few discs or with many."""
    from PIL import Image, ImageDraw

    random, manifests = np.random.default_rng(0), {}
    for name in SENSORS:
        (folder / name).mkdir(parents=True)
        rows = []
        for index in range(PICTURES if name == LIGHT else PICTURES // 6):
            image, discs = Image.new("RGB", (1280, 720), "grey"), random.integers(1, 17)
            for x, y, *colour in random.integers((1280, 720, 256, 256, 256), size=(discs, 5)):
                ImageDraw.Draw(image).circle((x, y), 60, tuple(colour))
            image.save(folder / name / f"{index}.jpg")
            rows.append({"label": "many" if discs > 8 else "few", "picture": f"{index}.jpg"})
        manifests[name] = folder / name / "samples.csv"
        pd.DataFrame(rows).to_csv(manifests[name], index=False)
    return manifests

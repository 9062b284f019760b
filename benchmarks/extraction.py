"""What the `images` and `text` benchmarks share."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from unittest import mock

import numpy as np

from client_app.data.extraction import extract_features
from fedweave_core.modality import Kind, Modality
from fedweave_core.paths import cache_dir
from fedweave_core.samples import Cell, SampleTable


def public_folder(name: str) -> Path | None:
    """A public data set under FEDWEAVE_TEST_DATA, if it is there."""
    root = os.environ.get("FEDWEAVE_TEST_DATA")
    return Path(root, name) if root and Path(root, name).is_dir() else None


def fedweave_features(kind: Kind, cells: Sequence[Cell]) -> np.ndarray:
    """The default path with an empty feature cache: hashing, loading the model and storing too."""
    count = len(cells)
    table = SampleTable(
        {kind: Modality(kind=kind)}, {kind: list(cells)}, [""] * count, ["train"] * count
    )
    downloads = cache_dir() / "models-v2"
    downloads.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, FEDWEAVE_CACHE=cache):
        Path(cache, downloads.name).symlink_to(downloads)
        return extract_features(table).values[kind]


def race(contenders: dict[str, Callable[[], np.ndarray]], repeats: int) -> dict:
    """Take turns, and compare fedweave's best time and its features with the best other's."""
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    features = {}
    for _ in range(repeats):
        for name, contender in contenders.items():
            start = time.perf_counter()
            features[name] = contender()
            seconds[name].append(time.perf_counter() - start)
    speeds = {name: len(features[name]) / min(times) for name, times in seconds.items()}
    rival = max(speeds.keys() - {"fedweave"}, key=speeds.__getitem__)
    ours, theirs = features["fedweave"], features[rival]
    cosines = (ours * theirs).sum(1) / np.linalg.norm(ours, axis=1) / np.linalg.norm(theirs, axis=1)
    return {
        "ratio": round(speeds["fedweave"] / speeds[rival], 2),
        "count": len(ours),
        "per_second": {name: round(speed, 1) for name, speed in speeds.items()},
        "mean_cosine": round(float(cosines.mean()), 4),
        "least_cosine": round(float(cosines.min()), 4),
        "cosines_under_0.99": int((cosines < 0.99).sum()),
    }


def cold_starts(kind: Kind, cell: str, rival_code: str) -> dict[str, float]:
    """Seconds from a new process to the features of one cell, given as a Python expression."""
    ours = (
        "from pathlib import Path; from fedweave_core.samples import MediaFile;"
        "from benchmarks.extraction import fedweave_features;"
        f"fedweave_features({kind!r}, [{cell}])"
    )
    seconds = {}
    for name, code in (("fedweave", ours), ("baseline", rival_code)):
        start = time.perf_counter()
        subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)
        seconds[name] = round(time.perf_counter() - start, 2)
    return seconds

"""The demo: seven shoulder exercises, recorded by a smartwatch (Burns et al., 2018)."""

import hashlib
import io
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from fedweave_core.errors import DataError, SettingsError
from fedweave_core.modality import Modality
from fedweave_core.readers.datasets.common import refuse_options
from fedweave_core.samples import Cell, SampleTable, Split
from fedweave_core.settings import Settings

SHA256 = "eb122f23cdf06ef6bd6c6c5312958ec5cf9d038e2e6d457b8081662c75a42537"
EXERCISES = (
    "pendulum",
    "abduction",
    "forward elevation",
    "internal rotation",
    "external rotation",
    "trapezius extension",
    "upright row",
)
WINDOW = 200  # 4 s at 50 Hz
FIRST_TEST_SUBJECT = 8
_REINSTALL = "Run: pip install --force-reinstall --no-deps seglearn==1.2.5"


def read(settings: Settings) -> SampleTable:
    """Half-overlapping windows. Each training subject is a device, and every subject a group."""
    refuse_options(settings)
    if settings.data:
        raise SettingsError("The watch data set is built in. Leave out `data`, or `dataset`.")
    recordings = _load()
    cells: dict[str, list[Cell]] = {"acc": [], "gyro": []}
    labels, devices, groups, sources = [], [], [], []
    splits: list[Split] = []
    for number, recording in enumerate(recordings["X"]):
        steps, subject = recording.astype(np.float32), int(recordings["subject"][number])
        parts: dict[Split, np.ndarray] = {"train": steps}
        if subject >= FIRST_TEST_SUBJECT:
            parts = {"test": steps}
        elif settings.split_version == 1:
            cut = min(len(steps) * 4 // 5, len(steps) - WINDOW)
            parts = {"train": steps[:cut], "val": steps[cut:]}
        for split, part in parts.items():
            for start in range(0, len(part) - WINDOW + 1, WINDOW // 2):
                cells["acc"].append(part[start : start + WINDOW, :3].copy())
                cells["gyro"].append(part[start : start + WINDOW, 3:].copy())
                labels.append(EXERCISES[recordings["y"][number]])
                splits.append(split)
                devices.append("" if split == "test" else f"subject-{subject}")
                groups.append(f"subject-{subject}")
                sources.append(number)
    sensors = {
        name: Modality(kind="signal", rate=50, channels=["x", "y", "z"], units=[unit])
        for name, unit in (("acc", "g"), ("gyro", "rad/s"))
    }
    return SampleTable(sensors, cells, labels, splits, devices, groups, sources, overlap=2)


def _load() -> dict[str, Any]:
    spec = find_spec("seglearn")  # importing it would load scikit-learn
    if not spec or not spec.origin:
        raise DataError(f"The demo's recordings come with seglearn. {_REINSTALL}")
    path = Path(spec.origin).parent / "data" / "watch_dataset.npy"
    content = path.read_bytes()
    # The file is a pickle, which can run code, so only these exact bytes are ever loaded.
    if hashlib.sha256(content).hexdigest() != SHA256:
        raise DataError(f"{path} is not the expected file and was not opened. {_REINSTALL}")
    return np.load(io.BytesIO(content), allow_pickle=True).item()

"""UCI-HAR: six activities, recorded by a phone on the waist (Anguita et al., 2012)."""

import hashlib
import io
import zipfile
from collections.abc import Iterator
from functools import partial
from importlib.resources.abc import Traversable
from pathlib import Path

import numpy as np
import safetensors.numpy

from fedweave_core.cached_file import keep, recall
from fedweave_core.errors import DataError
from fedweave_core.modality import Modality
from fedweave_core.paths import cache_dir
from fedweave_core.readers.datasets.common import official, parse_options
from fedweave_core.readers.datasets.download import download_zip
from fedweave_core.readers.splits.by_hash import stable_hash
from fedweave_core.samples import Cell, SampleTable, Split
from fedweave_core.schema import Schema
from fedweave_core.settings import Settings

URL = (
    "https://archive.ics.uci.edu/static/public/240/human+activity+recognition+using+smartphones.zip"
)
ZIP_BYTES = 61_000_000
ACTIVITIES = ("walking", "upstairs", "downstairs", "sitting", "standing", "lying")
SIGNALS = {"acc": "total_acc", "gyro": "body_gyro", "body_acc": "body_acc"}
VALIDATION_SHARE = 0.2
CACHE_VERSION = 2


class UciHarOptions(Schema):
    matched: bool = False  # FedMultimodal's inputs: no gravity, and each window z-scored


def read(settings: Settings) -> SampleTable:
    """The official windows and test subjects. Each training subject is a device."""
    options = parse_options(settings, UciHarOptions)
    arrays = _cached_arrays(settings.data or download_zip(URL, "uci-har.zip", ZIP_BYTES))
    signals = SIGNALS | ({"acc": "body_acc"} if options.matched else {})
    cells: dict[str, list[Cell]] = {}
    for name in signals if settings.modalities else ("acc", "gyro"):
        windows = arrays[signals[name]]  # windows by axes by steps
        if options.matched:
            windows = windows - windows.mean(axis=2, keepdims=True)
            windows /= windows.std(axis=2, keepdims=True) + 1e-5
        cells[name] = list(np.ascontiguousarray(windows.transpose(0, 2, 1)))

    splits = _splits(arrays["subject"], arrays["y"], arrays["is_test"])
    subjects = [f"subject-{subject:02}" for subject in arrays["subject"].tolist()]
    units = {} if options.matched else {n: ["rad/s" if n == "gyro" else "g"] for n in cells}
    sensor = partial(Modality, kind="signal", rate=50, channels=["x", "y", "z"])
    return SampleTable(
        modalities={name: sensor(units=units.get(name)) for name in cells},
        cells=cells,
        labels=[ACTIVITIES[activity - 1] for activity in arrays["y"].tolist()],
        splits=splits,
        devices=["" if s == "test" else name for s, name in zip(splits, subjects, strict=True)],
        groups=subjects,
        overlap=2,
    )


def _splits(subjects: np.ndarray, activities: np.ndarray, is_test: np.ndarray) -> list[Split]:
    """Neighbouring windows overlap, so validation is one stretch per subject and activity."""
    splits = np.where(is_test, "test", "train")
    stretches = subjects * 10 + activities
    for stretch in np.unique(stretches[~is_test]):
        rows = np.flatnonzero((stretches == stretch) & ~is_test)
        count = round(VALIDATION_SHARE * len(rows))
        first = int(stable_hash(str(stretch)) * (len(rows) - count + 1))
        splits[rows[first : first + count]] = "val"
    return splits.tolist()


def _cached_arrays(source: Path) -> dict[str, np.ndarray]:
    if not source.exists():
        raise DataError(f"{source} does not exist. Leave out `data` to download UCI-HAR.")
    files = [source] if source.is_file() else [*source.rglob("*_t*.txt"), *source.glob("*.zip")]
    state = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in sorted(files)]
    key = hashlib.sha256(repr(state).encode()).hexdigest()[:16]
    path = cache_dir() / f"uci-har-v{CACHE_VERSION}-{key}"
    if (content := recall(path)) is None:
        with official(source):
            keep(path, content := safetensors.numpy.save(_parse(source)))
    return safetensors.numpy.load(content)


def _parse(source: Path) -> dict[str, np.ndarray]:
    root = next(_roots(source), None)
    if root is None:
        raise ValueError("it holds no train/subject_train.txt")

    def both_sides(name: str, dtype: type) -> np.ndarray:
        texts = [(root / s / f"{name}_{s}.txt").read_bytes() for s in ("train", "test")]
        return np.concatenate([np.loadtxt(io.BytesIO(t), dtype, ndmin=1) for t in texts])

    arrays = {name: both_sides(name, np.int64) for name in ("subject", "y")}
    for signal in SIGNALS.values():
        axes = [both_sides(f"Inertial Signals/{signal}_{axis}", np.float32) for axis in "xyz"]
        arrays[signal] = np.stack(axes, axis=1)
    if len({len(array) for array in arrays.values()}) > 1:
        raise ValueError("its files differ in length")
    if not set(arrays["y"].tolist()) <= set(range(1, len(ACTIVITIES) + 1)):
        raise ValueError("it has an unknown activity")
    training_rows = len((root / "train" / "y_train.txt").read_bytes().split())
    return arrays | {"is_test": np.arange(len(arrays["y"])) >= training_rows}


def _roots(place: Traversable, depth: int = 3) -> Iterator[Traversable]:
    """Folders that hold the data set. The official download is a zip inside a zip."""
    if place.is_file():
        place = zipfile.Path(io.BytesIO(place.read_bytes()))
    if (place / "train" / "subject_train.txt").is_file():
        yield place
    for child in sorted(place.iterdir(), key=lambda child: child.is_file()) if depth else ():
        if child.is_dir() or (child.name.endswith(".zip") and not child.name.startswith(".")):
            yield from _roots(child, depth - 1)

"""UR-FALL: falls and daily activities, seen by a Kinect and an accelerometer (Kwolek, Kepski)."""

import re
import zipfile
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydantic import Field

from fedweave_core.modality import Modality
from fedweave_core.readers.datasets.common import find, lines, official, parse_options
from fedweave_core.readers.splits.by_hash import split_in_proportion
from fedweave_core.samples import Cell, MediaFile, SampleTable, Split
from fedweave_core.schema import Int, Schema
from fedweave_core.settings import Settings

HOME_PAGE = "https://fenix.ur.edu.pl/~mkepski/ds/uf.html"
POSTURES = {"-1": "not lying", "0": "falling", "1": "lying"}
SEQUENCES = {"fall": 30, "adl": 40}
WHITE_MM = {"fall": 6000, "adl": 7000}  # the depth that camera 0 stores as 65535
RATE = 64
WINDOW_MS = (np.arange(RATE) - RATE // 2) * 1000 / RATE  # one second, centred on the frame
FRAME_MS = 1000 / 30


class UrFallOptions(Schema):
    every: Int = Field(1, ge=1)  # keep the frames whose number is a multiple of this


def read(settings: Settings) -> SampleTable:
    """A sample per labelled frame of camera 0 that has a picture, split by sequence."""
    options = parse_options(settings, UrFallOptions)
    folder = find(settings, "urfall-cam0-falls.csv", HOME_PAGE).parent
    cells: dict[str, list[Cell]] = {"rgb": [], "depth": [], "acc": []}
    labels, groups = [], []
    for sequence, postures in _postures(folder).items():
        rgb, depth = (_pictures(folder, f"{sequence}-cam0-{stream}") for stream in ("rgb", "d"))
        frames = [f for f in sorted(postures.keys() & (rgb | depth)) if f % options.every == 0]
        # The two scales would hint at the label. A run of the first release resumes with them.
        if settings.split_version > 1:
            gain = WHITE_MM[sequence.partition("-")[0]] / max(WHITE_MM.values())
            depth = {frame: replace(picture, gain=gain) for frame, picture in depth.items()}
        cells["rgb"] += [rgb.get(frame) for frame in frames]
        cells["depth"] += [depth.get(frame) for frame in frames]
        cells["acc"] += _windows(folder, sequence, frames)
        labels += [postures[frame] for frame in frames]
        groups += [sequence] * len(frames)

    sides: dict[str, Split] = {}
    for kind, count in SEQUENCES.items():
        sides |= split_in_proportion((f"{kind}-{n + 1:02}" for n in range(count)), 0.2, 0.2)
    modalities = {
        "rgb": Modality(kind="image"),
        "depth": Modality(kind="image"),
        "acc": Modality(kind="signal", rate=RATE, channels=["x", "y", "z"], units=["g"]),
    }
    return SampleTable(modalities, cells, labels, [sides[g] for g in groups], groups=groups)


def _postures(folder: Path) -> dict[str, dict[int, str]]:
    postures: dict[str, dict[int, str]] = defaultdict(dict)
    for path in (folder / f"urfall-cam0-{kind}s.csv" for kind in SEQUENCES):
        with official(path):
            for line in lines(path):
                sequence, frame, posture, *_ = line.split(",")
                postures[sequence][int(frame)] = POSTURES[posture]
    return postures


def _pictures(folder: Path, stream: str) -> dict[int, MediaFile]:
    """Pictures by frame number, from the stream's zip or its unpacked folder."""
    archive = folder / f"{stream}.zip"
    if archive.exists():
        with official(archive), zipfile.ZipFile(archive) as pictures:
            files = [MediaFile(archive, member) for member in pictures.namelist()]
    else:
        files = [MediaFile(path) for path in (folder / stream).rglob("*.png")]
    numbered = re.compile(rf"[/\\]{re.escape(stream)}-(\d+)\.png$")
    return {int(match[1]): file for file in files if (match := numbered.search(str(file)))}


def _windows(folder: Path, sequence: str, frames: list[int]) -> list[Cell]:
    """The accelerometer around each frame. Its clock is irregular and can step backwards."""
    path, clock = folder / f"{sequence}-acc.csv", folder / f"{sequence}-data.csv"
    if not frames or not path.exists():
        return [None] * len(frames)
    with official(path):
        rows = np.loadtxt(path, delimiter=",", usecols=(0, 2, 3, 4), ndmin=2)
    times, *axes = rows[np.argsort(rows[:, 0], kind="stable")].T
    frame_times = {}
    if clock.exists():
        with official(clock):
            frame_times = dict(np.loadtxt(clock, delimiter=",", usecols=(0, 1), ndmin=2).tolist())

    windows: list[Cell] = []
    for frame in frames:
        wanted = frame_times.get(frame, (frame - 1) * FRAME_MS) + WINDOW_MS
        recorded = wanted[0] < times[-1] and wanted[-1] > times[0]
        window = np.stack([np.interp(wanted, times, axis) for axis in axes], axis=1)
        windows.append(window.astype(np.float32) if recorded else None)
    return windows

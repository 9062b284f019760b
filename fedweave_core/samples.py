"""The sample table that every reader returns."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from fedweave_core.modality import Modality

if TYPE_CHECKING:
    from fedweave_core.protocol.split_choice import Offer

Split = Literal["train", "val", "test"]
# What a side's samples share with none in training, from the weakest claim to the strongest.
HeldOut = Literal["given", "rows", "recordings", "devices", "groups"]
Grouping = Literal["rows", "recordings", "groups"]  # what a table's `groups` are


@dataclass(frozen=True, slots=True)
class MediaFile:
    """An image, recording or video, opened only when its features are not cached."""

    path: Path
    member: str | None = None  # a file inside the zip archive at `path`
    start: float | None = None  # seconds
    end: float | None = None
    gain: float = 1.0  # multiplies a picture's values, to bring it to the scale of the others

    def __str__(self) -> str:
        return f"{self.path}/{self.member}" if self.member else str(self.path)


@dataclass(frozen=True, slots=True, eq=False)
class Waveform:
    """Sound that arrived live."""

    samples: np.ndarray  # mono, in -1..1
    rate: int  # samples a second


@dataclass(frozen=True, slots=True, eq=False)
class Clip:
    """Video that arrived live."""

    frames: Sequence[np.ndarray]  # as the video extractor's `shrink` gives them
    times: Sequence[float]  # when each comes on show, in seconds from the clip's start; rising
    seconds: float


@dataclass(frozen=True, slots=True)
class Unreadable:
    """A cell that the reader could not load. It counts as a missing modality."""

    reason: str  # names the file


# Text is a str, a signal an array of steps by channels, a vector a 1-d array. None is missing.
Cell = str | np.ndarray | MediaFile | Waveform | Clip | Unreadable | None


@dataclass(frozen=True)
class SampleTable:
    """Samples in columns. Every list has one entry per sample."""

    modalities: dict[str, Modality]
    cells: dict[str, list[Cell]]
    labels: list[str]  # "" where a sample is read for prediction
    splits: list[Split]
    devices: list[str] | None = None  # "" for a sample that no device owns
    groups: list[str] | None = None
    source_rows: list[int] | None = None  # the manifest row, from 0, that a window was cut from
    overlap: int = 1  # how many windows can hold the same moment
    # The rest is filled in by fedweave, and not by a reader.
    spans: list[tuple[float, float]] | None = None  # of each window, where read for prediction
    # By signal, the rate that each sample's file showed, if it has a clock.
    recorded_rates: dict[str, list[float | None]] = field(default_factory=dict)
    recordings: list[str] | None = None  # that a private run bounds together
    carved: frozenset[Split] = frozenset()  # the sides that nobody gave
    grouping: Grouping = "rows"
    held_out: dict[Split, HeldOut] = field(default_factory=dict)
    dropped_copies: int = 0  # held-out rows that repeated those of another side
    remarks: dict[str, list[str]] = field(default_factory=dict)  # on how a modality was read
    offer: "Offer | None" = None  # of a device whose fleet chooses what it holds out

    def __len__(self) -> int:
        return len(self.labels)


def is_flat(steps: np.ndarray) -> bool:
    """Whether a signal is constant in every channel, as that of a dead sensor is."""
    return steps[0].tolist() == steps[-1].tolist() and bool((steps == steps[0]).all())

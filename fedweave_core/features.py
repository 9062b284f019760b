"""Extracted features: what a device trains on."""

from dataclasses import dataclass, field

import numpy as np

from fedweave_core.protocol.declaration import CompletionOutcome


@dataclass(frozen=True)
class Features:
    """Feature rows by modality name. The values of an absent row are zero."""

    values: dict[str, np.ndarray]  # float32, samples by width; width 0 if no sample has it
    present: dict[str, np.ndarray]  # bool, one per sample
    fingerprints: dict[str, str]  # weights and preprocessing; "" if no sample has the modality
    completed: dict[str, np.ndarray] = field(default_factory=dict)  # bool: present, but filled in
    completion: CompletionOutcome | None = None
    digests: dict[str, np.ndarray] = field(default_factory=dict)  # uint64, of each cell's content
    unreadable: dict[str, list[str]] = field(default_factory=dict)  # a reason per bad cell
    extracted: int = 0  # cells that were not in the cache


@dataclass(frozen=True)
class LabelledFeatures:
    """One split of a node's samples."""

    features: Features
    labels: np.ndarray  # class names
    owners: np.ndarray  # the number of each sample's device
    digests: np.ndarray  # uint64, of each sample's content
    groups: np.ndarray  # a number for each sample's group, or else its recording, or else itself
    # Of wide tables with empty cells: each device's own means, by its number. They stay here.
    own_means: dict[str, dict[int, np.ndarray]] = field(default_factory=dict)
    unit_weights: np.ndarray | None = None  # in a private run


def column_means(values: np.ndarray, least: int = 1) -> np.ndarray:
    """Without the empty cells of a wide table. NaN for a column with under `least` values."""
    counts = (~np.isnan(values)).sum(0)
    return np.nansum(values, 0, float) / np.where(counts >= least, counts, np.nan)

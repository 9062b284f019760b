"""Deal samples to simulated devices, and decide which modalities each one lacks."""

from dataclasses import dataclass

import numpy as np

from fedweave_core.errors import SettingsError, suggest
from fedweave_core.samples import SampleTable
from fedweave_core.seeds import generator
from fedweave_core.settings import Settings

DEFAULT_ALPHA = 0.1
DEFAULT_DEVICES = 100
SAMPLES_PER_DEFAULT_DEVICE = 20


@dataclass(frozen=True)
class Partition:
    """The simulated fleet. Every node computes the same one."""

    names: list[str]
    owners: np.ndarray  # per sample, an index into `names`; -1 for a test sample of no device
    allowed: np.ndarray  # samples by modalities: False where the simulation hides one
    dealt: bool = False  # the devices are not those that the data names


def partition(table: SampleTable, settings: Settings) -> Partition:
    """Test samples stay whole, and belong to a device only where the data names it."""
    splits = np.array(table.splits)
    training = splits == "train"
    names, owners = _assign(table, settings, training, splits != "test")
    recorded = np.array([[c is not None for c in table.cells[m]] for m in table.modalities]).T

    available = np.zeros((len(names), recorded.shape[1]), bool)
    np.logical_or.at(available, owners[training], recorded[training])
    held_whole = (owners >= 0) & ~np.isin(owners, owners[training])
    np.logical_or.at(available, owners[held_whole], recorded[held_whole])
    rng = generator(settings.seed, "existence")
    exists = draw_sensors(available, settings.existence_rate, rng)
    allowed = np.where((splits != "test")[:, None], exists[owners], True)

    droppable = _droppable(list(table.modalities), settings)
    rng = generator(settings.seed, "missing")
    rates = settings.missing_rate * droppable
    allowed[training] = drop_modalities((allowed & recorded)[training], rates, rng)
    return Partition(names, owners, allowed, dealt=not set(names) <= set(table.devices or ()))


def draw_sensors(available: np.ndarray, rate: float, rng: np.random.Generator) -> np.ndarray:
    """Keep each available modality with chance `rate`, given that a device keeps at least one.

    This equals redrawing empty sets, but takes one pass however small the rate is.
    """
    kept = np.zeros_like(available)
    for column in range(available.shape[1]):
        remaining = np.maximum(available[:, column:].sum(axis=1), 1)
        chance = np.where(kept.any(axis=1), rate, rate / (1 - (1 - rate) ** remaining))
        kept[:, column] = available[:, column] & (rng.random(len(kept)) < chance)
    return kept


def drop_modalities(
    present: np.ndarray, rate: float | np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Hide each modality with chance `rate`. A sample that would lose all keeps one."""
    draws = np.where(present, rng.random(present.shape) - rate, -np.inf)
    return present & ((draws >= 0) | (draws == draws.max(axis=1, keepdims=True)))


def deal(
    labels: np.ndarray,
    training: np.ndarray,
    devices: int,
    alpha: float | None,
    rng: np.random.Generator,
) -> np.ndarray:
    """A device per sample: by a Dirichlet draw per class, or evenly when `alpha` is None.

    Every device gets a training sample, and validation samples follow the same skew.
    """
    if devices > training.sum():
        raise SettingsError(
            f"Setting 'devices': {training.sum()} training samples cannot fill {devices} devices. "
            "Ask for fewer."
        )
    owners = np.zeros(len(labels), int)
    if alpha is None:
        for side in (training, ~training):
            owners[side] = rng.permutation(side.sum()) % devices
        return owners
    for label in np.unique(labels):
        bounds = np.cumsum(rng.dirichlet(np.full(devices, alpha)))
        for side in (training, ~training):
            rows = rng.permutation(np.flatnonzero(side & (labels == label)))
            places = (np.arange(len(rows)) + 0.5) / max(len(rows), 1)
            owners[rows] = np.searchsorted(bounds, places * bounds[-1])
    rows = rng.permutation(np.flatnonzero(training))
    filled, firsts = np.unique(owners[rows], return_index=True)
    empty = np.setdiff1d(np.arange(devices), filled)
    owners[np.delete(rows, firsts)[: len(empty)]] = empty
    return owners


def _assign(
    table: SampleTable, settings: Settings, training: np.ndarray, owned: np.ndarray
) -> tuple[list[str], np.ndarray]:
    labels = np.unique(table.labels, return_inverse=True)[1]
    given = np.array(table.devices or [""] * len(table))
    named = sorted(set(given[training].tolist()) - {""})
    if len(named) > 1:  # a device that fedweave held out whole stays in a fleet that can go without
        named = sorted({*named, *given[np.isin(table.splits, list(table.carved))].tolist()} - {""})
    alpha = settings.dirichlet_alpha or DEFAULT_ALPHA
    rng = generator(settings.seed, "partition")
    owners = np.full(len(table), -1)

    if not _is_natural(settings, len(named)):
        by_size = min(DEFAULT_DEVICES, max(1, int(training.sum()) // SAMPLES_PER_DEFAULT_DEVICE))
        count = settings.devices or len(named) or by_size
        skew = None if settings.partition == "iid" else alpha
        owners[owned] = deal(labels[owned], training[owned], count, skew, rng)
        return _numbered("device", count), owners

    shards = (settings.devices or len(named)) // len(named)
    places = {name: index for index, name in enumerate(named)}
    sources = np.array([places.get(name, -1) for name in given.tolist()])
    # Samples of a device that has no training data, or of none, still have to be held somewhere.
    strays = owned & (sources < 0)
    sources[strays] = np.arange(strays.sum()) % len(named)
    if shards == 1:
        return named, sources
    for index in range(len(named)):
        rows = (sources == index) & (owned | (settings.split_version > 1))
        filling = training[rows] | ~training[rows].any()
        owners[rows] = index * shards + deal(labels[rows], filling, shards, alpha, rng)
    return [shard for name in named for shard in _numbered(name, shards)], owners


def _is_natural(settings: Settings, named: int) -> bool:
    """Whether the devices that the data names are kept, each perhaps split into several."""
    divides = named > 0 and (settings.devices or named) % named == 0
    if settings.partition is None:
        return divides and (settings.dirichlet_alpha is None or (settings.devices or 0) > named)
    if settings.partition == "natural" and not divides:
        raise SettingsError(
            f"Setting 'partition': the data names {named} devices. A natural partition needs a "
            "`device` column, and `devices` left out or a multiple of that number."
        )
    return settings.partition == "natural"


def _numbered(stem: str, count: int) -> list[str]:
    return [f"{stem}-{number:0{len(str(count))}}" for number in range(1, count + 1)]


def _droppable(modalities: list[str], settings: Settings) -> np.ndarray:
    chosen = settings.missing_modalities or modalities
    for name in chosen:
        if name not in modalities:
            raise SettingsError(
                f"Setting 'missing-modalities': there is no '{name}'. {suggest(name, modalities)}"
            )
    return np.array([name in chosen for name in modalities])

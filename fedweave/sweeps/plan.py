"""From a sweep file to the settings of every run, all checked before the first one starts."""

import hashlib
import itertools
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, field_validator

from fedweave_core.errors import FedweaveError, SettingsError
from fedweave_core.experiment import load_settings, read_yaml
from fedweave_core.plugins import load_plugin
from fedweave_core.readers import read_samples
from fedweave_core.readers.sources.stamp import data_stamp
from fedweave_core.schema import Int, Schema, setting_name
from fedweave_core.settings import Settings
from fedweave_core.simulation.partition import partition

MAX_RUNS = 10_000
_DATA_SETTINGS = {
    "data",
    "label",
    "sheet",
    "dataset",
    "dataset_options",
    "modalities",
    "classes",
    "folds",
    "fold",
}


class SweepFile(Schema):
    """`docs/sweeps.md` explains each entry."""

    experiment: Path | None = None
    settings: dict[str, Any] = Field(default_factory=dict)
    variants: dict[str, dict[str, Any]] = Field(default_factory=dict)
    grid: dict[str, Annotated[list[Any], Field(min_length=1)]] = Field(default_factory=dict)
    seeds: list[Annotated[Int, Field(ge=0, lt=2**63)]] | None = Field(None, min_length=1)

    @field_validator("variants", mode="before")
    @classmethod
    def _names_are_text(cls, raw: Any) -> Any:
        return {str(name): v or {} for name, v in raw.items()} if isinstance(raw, dict) else raw

    @field_validator("seeds", mode="before")
    @classmethod
    def _expand_count(cls, raw: Any) -> Any:
        return list(range(raw)) if type(raw) is int and 0 < raw <= MAX_RUNS else raw


@dataclass(frozen=True)
class Combination:
    """One row of the results."""

    choices: dict[str, str]  # the variant's name and the grid's values, as text
    runs: dict[str, Settings]  # by folder name, one for each seed

    def title(self, run: str) -> str:
        """A run's folder name, with what sets it apart."""
        return f"{run} ({_describe(self.choices)})" if self.choices else run


def plan_sweep(path: Path, overrides: Mapping[str, Any]) -> list[Combination]:
    """Every variant, at every point of the grid. `overrides` may also replace `seeds`."""
    overrides = dict(overrides)
    seeds = {"seeds": overrides.pop("seeds")} if "seeds" in overrides else {}
    written = {setting_name(key): value for key, value in read_yaml(path).items()}
    file = SweepFile.parse(written | seeds, str(path))
    _check_axes(path, file, overrides)
    experiment = file.experiment and load_settings(path.parent / file.experiment.expanduser())

    combinations, manifest_digest = [], cache(_manifest_digest)
    for name, variant in (file.variants or {"": {}}).items():
        for values in itertools.product(*file.grid.values()):
            point = dict(zip(file.grid, values, strict=True))
            choices = {"variant": name} if file.variants else {}
            choices |= {key: _text(value) for key, value in point.items()}
            with _naming(choices, f"{path}: "):
                chosen = deepcopy(file.settings | variant | point)
                settings = load_settings(experiment, chosen, relative_to=path.parent)
                settings = load_settings(settings, deepcopy(overrides))
            stem = _digest(settings, manifest_digest(settings.data, settings.dataset))
            runs = {
                f"{stem}-seed{seed}": settings.model_copy(update={"seed": seed})
                for seed in file.seeds or [settings.seed]
            }
            combinations.append(Combination(choices, runs))
    return combinations


def check_data(combinations: Sequence[Combination]) -> None:
    """Raise now if a combination's head is unknown, or its data cannot be read or shared out."""

    def data_of(entry: Combination) -> str:
        return next(iter(entry.runs.values())).model_dump_json(include=_DATA_SETTINGS)

    for _, alike in itertools.groupby(sorted(combinations, key=data_of), data_of):
        table = None
        for entry in alike:
            settings = next(iter(entry.runs.values()))
            with _naming(entry.choices):
                _check_head(settings.head)
                table = table or read_samples(settings)
                partition(table, settings)


def _check_head(name: str) -> None:
    if name != Settings.model_fields["head"].default:  # any other costs an import of torch
        from models.heads import HEADS

        load_plugin("head", name, HEADS)


def _check_axes(path: Path, file: SweepFile, overrides: Mapping[str, Any]) -> None:
    """A setting has one source, or the table would name a value that no run had."""
    sources = {
        "`grid`": file.grid,
        "`variants`": [key for variant in file.variants.values() for key in variant],
        "--set": overrides,
    }
    names = {source: {f"{setting_name(key)}." for key in keys} for source, keys in sources.items()}
    if "seed." in names["`grid`"] | names["`variants`"] | (names["--set"] if file.seeds else set()):
        raise SettingsError(f"{path}: give the seeds as `seeds`, as in `seeds: [0, 1, 2]`.")
    for first, second in itertools.combinations(names, 2):
        for earlier, later in itertools.product(names[first], names[second]):
            # --set is applied last and the variant first. Either may refine a block.
            winner, loser = (earlier, later) if second == "`variants`" else (later, earlier)
            if loser.startswith(winner):
                raise SettingsError(
                    f"{path}: '{winner[:-1]}' is set by both {first} and {second}. Keep one."
                )
    count = math.prod(map(len, [*file.grid.values(), file.variants or [0], file.seeds or [0]]))
    if count > MAX_RUNS:
        raise SettingsError(f"{path} asks for {count:,} runs. The limit is {MAX_RUNS:,}.")


@contextmanager
def _naming(choices: dict[str, str], prefix: str = "") -> Iterator[None]:
    try:
        yield
    except FedweaveError as error:
        where = f"With {_describe(choices)}: " if choices else ""
        raise type(error)(f"{prefix}{where}{error}") from None


def _describe(choices: dict[str, str]) -> str:
    return ", ".join(f"{key}={value}" for key, value in choices.items())


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _manifest_digest(data: Path | None, dataset: str | None) -> str:
    if data and data.is_dir() and not dataset:
        return data_stamp(data)
    if not data or not data.is_file():
        return ""
    with data.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _digest(settings: Settings, manifest: str) -> str:
    """Names a run by its settings, so that an edited sweep reuses exactly the runs it can."""
    return hashlib.sha256(
        (settings.model_dump_json(exclude={"seed"}) + manifest).encode()
    ).hexdigest()[:10]

"""`fedweave evaluate`: a trained model's scores on labelled data."""

import heapq
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast, get_args

import numpy as np

from client_app.data.arrays import rows_by_owner
from fedweave.labelled import LabelledSamples, read_experiment, read_labelled
from fedweave_core import metrics
from fedweave_core.errors import DataError, SettingsError
from fedweave_core.experiment import load_settings
from fedweave_core.features import Features
from fedweave_core.intervals import (
    DEVICES_FOR_AN_INTERVAL,
    Moments,
    macro_f1_interval,
    share_interval,
)
from fedweave_core.readers.manifest.bookkeeping import names_under
from fedweave_core.readers.names import unify
from fedweave_core.readers.sources.kept_values import is_kept, is_kept_as
from fedweave_core.readers.sources.opening import Source
from fedweave_core.readers.sources.python_values import sheet_of_values
from fedweave_core.readers.sources.wanted import Wanted
from fedweave_core.samples import Split
from fedweave_core.score_text import counted, interval_note, named, share, share_within, text_table
from fedweave_core.settings import Settings
from fedweave_core.stored.run_layout import SETTINGS
from server_app.run_folder import stored_settings

if TYPE_CHECKING:
    from fedweave.prediction import Model

ALL = "all"
SPLITS = (*get_args(Split), ALL)

_SAMPLES_AT_ONCE = 16_384  # a million probabilities of 2,000 classes would not fit
_MOST_PRINTED = 50


def evaluate(
    model: "Model", source: Source, *, by: str | None = None, split: str = "test"
) -> dict[str, Any]:
    """Scores by sample, as a run's are. `docs/runs.md` lists the keys."""
    samples = _read(model, source, split)
    parts = None if by is None else np.array(unify(samples.sheet.require(by)), object)
    predictions, usable = _predict(model, samples.features, len(samples.labels))
    if not usable.any():
        raise DataError(
            f"{samples.sheet.name} has nothing usable under {', '.join(model.modalities)}."
        )
    names, places, sizes = np.unique(
        samples.labels[usable], return_inverse=True, return_counts=True
    )
    classes = list(dict.fromkeys([*model.classes, *names.tolist()]))
    if len(classes) == len(model.classes) + len(names):
        raise DataError(
            f"No label in {samples.sheet.name} is a class of the model. It has "
            f"{named(names.tolist()):.300}, and the model {named(model.classes):.300}."
        )
    numbers = {name: number for number, name in enumerate(classes)}
    labels = np.array([numbers[name] for name in names.tolist()])[places]
    predictions, rows = predictions[usable], samples.rows[usable]
    unit, groups = _units(samples, usable)

    def scores(own: np.ndarray | slice) -> tuple[dict[str, Any], Moments]:
        result = metrics.score(metrics.tally(labels[own], predictions[own], len(classes)))
        return result._asdict(), Moments.of_samples(labels[own] == predictions[own], groups[own])

    by_value = {}
    if parts is not None:
        values, members = np.unique(parts[rows], return_inverse=True)
        for place, own in rows_by_owner(members).items():
            result, hits = scores(own)
            by_value[str(values[place])] = result | {"interval": share_interval(hits)}
    (result, hits), confusion = (
        scores(slice(None)),
        metrics.confusion(labels, predictions, len(classes)),
    )
    found, known = dict(zip(names.tolist(), sizes.tolist(), strict=True)), len(model.classes)
    return result | {
        "intervals": {
            "over": unit,
            "count": round(hits.groups),
            "accuracy": share_interval(hits),
            "macro_f1": macro_f1_interval(confusion, hits),
        },
        "split": split if samples.is_split else None,
        "rows": len(np.unique(rows)),
        "unusable_rows": len(np.setdiff1d(samples.rows, rows)),
        "modalities": {
            name: int(has.sum()) for name, has in samples.features.present.items() if has.any()
        },
        "unknown_classes": {name: found[name] for name in classes[known:]},
        "untested_classes": [name for name in model.classes if name not in found],
        "classes": model.classes,
        "confusion": confusion[:known, :known].tolist(),
        "by": None if parts is None else by_value,
    }


def describe(result: Mapping[str, Any], by: str | None) -> str:
    """What `evaluate` found, as the command prints it."""
    intervals, samples = result["intervals"], result["samples"]
    rows = counted(
        result["rows"], "rows" if result["split"] in (None, ALL) else f"{result['split']} rows"
    )
    windows = f"{counted(samples, 'windows')} of " * (samples > result["rows"])
    modalities = [
        name + f" (in {count:,} of them)" * (count < samples)
        for name, count in result["modalities"].items()
    ]
    lines = [
        f"accuracy  {share_within(result['accuracy'], intervals['accuracy'])}",
        f"macro-F1  {share_within(result['macro_f1'], intervals['macro_f1'])}",
        interval_note(intervals),
        *(_table(result["by"], by) if by is not None else ()),
    ]
    title = f"Scores on {windows}{rows}, with {', '.join(modalities)}:"
    return "\n".join([title, *(f"  {line}" for line in lines), *_caveats(result)])


def _read(model: "Model", source: Source, split: str) -> LabelledSamples:
    """The data that the model was trained on is split as it was then."""
    if split not in SPLITS:
        raise SettingsError(f"`split` must be one of {', '.join(SPLITS)}, not '{split}'.")
    splits, spec = None if split == ALL else [cast(Split, split)], model.stored.spec
    path = Path(source).expanduser().resolve() if isinstance(source, str | Path) else None
    settings = load_settings(path) if path and path.suffix.lower() in (".yaml", ".yml") else None
    trained = _training_settings(model)
    if trained and (
        _data_of(settings) == _data_of(trained)
        if settings
        else _is_data_of(path or source, trained)
    ):
        settings = trained
        if trained.folds and trained.fold is None and split == "test":
            raise DataError(
                f"This model was trained on all of {path or 'this data'}. Its cross-validated "
                "scores are in its report. Evaluate it on other data, or add `--split all` to "
                "score these rows."
            )
    if settings:
        return read_experiment(settings, spec, splits=splits, models_dir=model.models_dir)
    return read_labelled(source, spec, splits=splits, models_dir=model.models_dir)


def _training_settings(model: "Model") -> Settings | None:
    if not model.source:
        return None
    path = (model.source if model.source.is_dir() else model.source.parent) / SETTINGS
    return stored_settings(path.parent) if path.is_file() else None


def _is_data_of(source: Source, settings: Settings) -> bool:
    """Values from Python are known by their content."""
    if isinstance(source, Path):
        return source == settings.data
    if not (settings.data and is_kept(settings.data)):
        return False
    wanted = Wanted.by_settings(settings)
    return is_kept_as(sheet_of_values(source, wanted), wanted, settings.data)


def _data_of(settings: Settings) -> tuple[object, ...]:
    return settings.data, settings.sheet, settings.dataset, settings.dataset_options


def _predict(model: "Model", features: Features, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each sample's class, and whether it has any modality."""
    predictions, usable = np.zeros(count, int), np.zeros(count, bool)
    for first in range(0, count, _SAMPLES_AT_ONCE):
        rows = slice(first, first + _SAMPLES_AT_ONCE)
        values, present = (
            {n: a[rows] for n, a in d.items()} for d in (features.values, features.present)
        )
        probabilities, usable[rows] = model.probabilities(
            replace(features, values=values, present=present)
        )
        predictions[rows] = probabilities.argmax(1)
    return predictions, usable


def _units(samples: LabelledSamples, usable: np.ndarray) -> tuple[str, np.ndarray]:
    """What the intervals take as independent, and a number for each usable sample's."""
    rows, groups = samples.rows[usable], samples.groups[usable]
    if names_under(samples.sheet, "group"):
        return "groups", groups
    if column := names_under(samples.sheet, "device"):
        names, devices = np.unique(np.array(column)[rows], return_inverse=True)
        if len(names) >= DEVICES_FOR_AN_INTERVAL and "" not in names:
            return "devices", devices
    return "recordings" if len(np.unique(groups)) < len(groups) else "samples", groups


def _table(by_value: Mapping[str, Mapping[str, Any]], column: str) -> list[str]:
    weakest = heapq.nsmallest(_MOST_PRINTED, by_value.items(), key=lambda item: item[1]["accuracy"])
    rows = [
        [
            name or "(blank)",
            f"{s['samples']:,}",
            share_within(s["accuracy"], s["interval"]),
            share(s["macro_f1"]),
        ]
        for name, s in weakest
    ]
    lines = text_table([[column, "samples", "accuracy", "macro-F1"], *rows])
    more = len(by_value) - len(rows)
    return lines + [f"These are the weakest. --json has {more:,} more."] * (more > 0)


def _caveats(result: Mapping[str, Any]) -> Iterator[str]:
    if result["split"] is None:
        yield "There is no `split` column. The scores flatter if the model was trained on these."
    elif result["split"] != "test":
        yield "The scores flatter wherever these rows served to train or to choose the model."
    if unknown := result["unknown_classes"]:
        yield (
            f"The model lacks the classes of {counted(sum(unknown.values()), 'samples')}, which "
            f"count as errors: {named(list(unknown))}."
        )
    if untested := result["untested_classes"]:
        yield f"No sample has these classes, so no score covers them: {named(untested)}."
    if unusable := result["unusable_rows"]:
        yield f"Not scored, for having no usable modality: {counted(unusable, 'rows')}."

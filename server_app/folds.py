"""Cross-validation: a run for each fold, whose test counts are then pooled."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from fedweave_core.protocol.messages.score import EVERYTHING
from fedweave_core.settings import Settings
from fedweave_core.stored.run_layout import FOLDS
from server_app.scores.answers import MODELS
from server_app.scores.counts import add_counts
from server_app.scores.numbers import METRICS, numbers_of, over_devices
from server_app.summary import Tested


def fold_runs(settings: Settings, path: Path) -> Iterator[tuple[Settings, Path]]:
    """The settings and folder of each fold's run. A fold's own run has none."""
    if settings.folds and settings.fold is None:
        for fold in range(settings.folds):
            yield settings.model_copy(update={"fold": fold}), path / FOLDS / str(fold)


def with_pooled_scores(saved: Tested, folds: Sequence[Tested]) -> Tested:
    """The model that was trained on all the data, with the scores of its folds."""
    results = [fold.counts.measures[EVERYTHING].pooled for fold in folds]
    listed = [{**numbers_of(result), "test_samples": result.samples} for result in results]
    compared = [fold.own_data for fold in folds if fold.own_data]
    return replace(
        saved,
        facts=saved.facts | {"folds": listed},
        counts=add_counts([fold.counts for fold in folds], saved.counts.classes),
        own_data=_pool_own_data(compared) if compared else None,
    )


def _pool_own_data(folds: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Each device's scores, weighted by its test samples in the folds that compared all three."""
    kinds = {fold["test"] for fold in folds}
    # A fold that tested whole devices let them stand in for the others' own samples.
    test = next((kind for kind in ("own", "common") if kind in kinds), None)
    tested: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for device in (device for f in folds if f["test"] == test for device in f["devices"]):
        tested[device["name"]] += [device] if all(device[model] for model in MODELS) else []
    devices: list[dict[str, Any]] = []
    for name, own in sorted(tested.items()):
        sizes = [device["test_samples"] for device in own]
        scores = {
            model: {m: fmean([d[model][m] for d in own], sizes) for m in METRICS} if own else None
            for model in MODELS
        }
        devices.append({"name": name, "test_samples": sum(sizes), **scores, "folds": own})
    return {
        **{m: over_devices([d[m] for d in devices if d[m]]) for m in MODELS},
        "test": test,
        "fleet_devices": max(len(devices), *(fold["fleet_devices"] for fold in folds)),
        "devices": devices,
    }

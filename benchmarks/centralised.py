"""fedweave beside a ridge classifier that sees all samples in one place.

python -m benchmarks.centralised EXPERIMENT.yaml [--set KEY=VALUE]... [--seeds 3]

The ridge gets the same features. Its penalty and class weights are chosen on validation data,
for all modalities and for each set with one of them left out.
"""

import argparse
import json
import tempfile
from statistics import fmean

import numpy as np

import fedweave
from client_app.data.extraction import extract_features
from fedweave_core.experiment import load_settings, parse_assignments
from fedweave_core.metrics import score, tally
from fedweave_core.modality import set_name
from fedweave_core.readers import read_samples
from fedweave_core.settings import Settings

PENALTIES = np.logspace(-3, 1.5, 10)
CLASS_WEIGHT_POWERS = (0.0, 0.5, 1.0)


def ridge_predictions(
    features: np.ndarray, labels: np.ndarray, train: np.ndarray, power: float
) -> list[np.ndarray]:
    """For every sample, at each penalty, the strongest first."""
    spread = features[train].std(0)
    standard = (features - features[train].mean(0)) / np.where(spread > 0, spread, np.inf)
    weights = np.bincount(labels[train])[labels[train]] ** -power
    weights /= weights.sum()
    targets = np.eye(labels.max() + 1)[labels[train]]
    centred = standard - weights @ standard[train]
    weighted = centred[train].T * weights
    strengths, axes = np.linalg.eigh(weighted @ centred[train])
    moments = axes.T @ (weighted @ targets)
    solutions = (axes @ (moments / (strengths + penalty)[:, None]) for penalty in PENALTIES[::-1])
    return [(centred @ solution + weights @ targets).argmax(1) for solution in solutions]


def ridge_macro_f1(
    features: np.ndarray, labels: np.ndarray, splits: np.ndarray, spared: bool
) -> float:
    """The test score of the ridge that validates best. `spared` validation then trains too."""

    def macro_f1(predictions: np.ndarray, side: str) -> float:
        rows = splits == side
        return score(tally(labels[rows], predictions[rows], labels.max() + 1)).macro_f1 or 0.0

    tried = {
        (power, index): predictions
        for power in CLASS_WEIGHT_POWERS
        for index, predictions in enumerate(
            ridge_predictions(features, labels, splits == "train", power)
        )
    }
    power, index = max(tried, key=lambda choice: macro_f1(tried[choice], "val"))
    if spared:
        return macro_f1(ridge_predictions(features, labels, splits != "test", power)[index], "test")
    return macro_f1(tried[power, index], "test")


def centralised_scores(settings: Settings) -> dict[str, float]:
    """The ridge's score by modality set, on the samples that have the whole set."""
    table = read_samples(settings)
    features, names = extract_features(table), list(table.modalities)
    labels, splits = np.unique(table.labels, return_inverse=True)[1], np.array(table.splits)
    but_one = [[other for other in names if other != name] for name in names if len(names) > 1]
    scores = {}
    for members in (names, *but_one):
        rows = np.all([features.present[name] for name in members], axis=0)
        values = np.hstack([features.values[name][rows] for name in members]).astype(float)
        scores[set_name(members)] = ridge_macro_f1(
            values, labels[rows], splits[rows], "val" in table.carved
        )
    return scores


def federated_scores(
    settings: Settings, sets: list[str], seeds: int, rounds: int | None
) -> list[float]:
    """fedweave's mean score for each set."""
    summaries = []
    for seed in range(seeds):
        with tempfile.TemporaryDirectory() as folder:
            summaries.append(
                fedweave.run(settings, out=folder, seed=seed, rounds=rounds, personal=False).summary
            )
    return [fmean(s["by_modalities"][name]["macro_f1"] for s in summaries) for name in sets]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiment", nargs="?")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    chosen = load_settings(arguments.experiment, parse_assignments(arguments.set))
    ridge = centralised_scores(chosen)
    first, final = (
        federated_scores(chosen, list(ridge), arguments.seeds, r) for r in (0, chosen.rounds)
    )
    for row in zip(ridge, ridge.values(), first, final, strict=True):
        print(json.dumps(dict(zip(("modalities", "ridge", "start", "final"), row, strict=True))))

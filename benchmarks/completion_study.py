"""Masking against mean, linear and diffusion fill, on MVSA-Single and Oxford Pet.

    python -m benchmarks.completion_study DATA --out FOLDER

DATA holds the folders mvsa-single and oxford-pet. Every run sets the same pairs aside. Each fill's
`trust` is the one that validates best at the highest missing rate. Finished runs are kept in
FOLDER/scores.json, so the command goes on where it stopped. It prints Markdown tables.
"""

import argparse
import json
import logging
import tempfile
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import numpy as np
from sklearn.metrics import f1_score

import fedweave
from client_app.data.extraction import extract_features
from fedweave.completion.captions import write_captions
from fedweave_core.experiment import load_settings
from fedweave_core.paths import write_atomically
from fedweave_core.readers import read_samples
from fedweave_core.settings import Settings
from fedweave_core.stored.model_file import StoredModel
from models.classifier import Classifier, side_by_side

EXPERIMENTS = Path(__file__).parents[1] / "experiments" / "completion"
RATES = (0.1, 0.3, 0.5, 0.7, 0.9)
TRUSTS = (0.02, 0.1, 0.5, 0.9)
FILLS = ("mean", "linear", "diffusion")
TESTS = {"image+text": "all modalities", "image": "real images alone"}


class Study:
    """The runs on one data set."""

    def __init__(self, settings: Settings, record: Path, seeds: int) -> None:
        self.settings, self.record, self.seeds = settings, record, range(seeds)
        table = read_samples(settings)
        rows = [row for row, split in enumerate(table.splits) if split == "val"]
        self.validation = extract_features(table, rows), [table.labels[row] for row in rows]

    def scores(self, rate: float, seed: int, **completion: Any) -> dict[str, dict[str, float]]:
        """Macro-F1 by split and modality set."""
        overrides = {f"completion.{key}".replace("_", "-"): v for key, v in completion.items()}
        overrides |= {"missing-rate": rate, "seed": seed}
        key = json.dumps([self.settings.dataset, self.settings.rounds, overrides], sort_keys=True)
        done = json.loads(self.record.read_bytes()) if self.record.exists() else {}
        if key not in done:
            with tempfile.TemporaryDirectory() as folder:
                result = fedweave.run(load_settings(self.settings, overrides), out=folder)
                tested = {name: result.summary["by_modalities"][name]["macro_f1"] for name in TESTS}
                done[key] = {"test": tested, "val": self.validate(result.folder)}
            write_atomically(self.record, json.dumps(done, indent=1).encode())
        return done[key]

    def validate(self, folder: Path) -> dict[str, float]:
        """A run validates with all modalities only, so this adds the images alone."""
        features, labels = self.validation
        model = StoredModel.read(folder)
        classifier = Classifier(model.spec, model.start)
        samples = classifier.encode(*side_by_side(features, model.spec))
        scores = {}
        for name in TESTS:
            keep = np.isin(model.spec.modalities, name.split("+"))
            chosen = classifier.logits(model.models, samples, keep).argmax(1).tolist()
            predicted = [model.spec.classes[index] for index in chosen]
            scores[name] = float(f1_score(labels, predicted, average="macro"))
        return scores

    def best_trust(self, method: str) -> float:
        def validated(trust: float) -> float:
            return fmean(self.scores(RATES[-1], 0, method=method, trust=trust)["val"].values())

        return max(TRUSTS, key=validated)

    def print_tables(self) -> None:
        arms: dict[str, dict[str, Any]] = {
            "masking": {"method": "mask"},
            "masking, pairs added": {"method": "mask", "train_on_pairs": True},
        }
        for method in FILLS:
            trust = self.best_trust(method)
            arms[f"{method}, trust {trust}"] = {"method": method, "trust": trust}
        for test, title in TESTS.items():
            whole = self.cell(test, 0.0, {"method": "mask"})
            print(f"\n{self.settings.dataset}, {title}. With nothing missing: {whole}\n")
            print("| Missing rate |", " | ".join(map(str, RATES)), "|")
            print("|---" * (1 + len(RATES)) + "|")
            for name, arm in arms.items():
                print(f"| {name} |", " | ".join(self.cell(test, r, arm) for r in RATES), "|")

    def cell(self, test: str, rate: float, arm: dict[str, Any]) -> str:
        values = [100 * self.scores(rate, seed, **arm)["test"][test] for seed in self.seeds]
        return f"{fmean(values):.1f}" + (f" ± {stdev(values):.1f}" if len(values) > 1 else "")


def experiment(name: str, options: argparse.Namespace) -> Settings:
    overrides = {"data": options.data / name, "rounds": options.rounds}
    if name == "oxford-pet":
        captions = options.captions or options.out / "template-captions.csv"
        overrides["dataset-options.captions"] = str(captions.resolve())
    settings = load_settings(EXPERIMENTS / f"{name}.yaml", overrides)
    if name == "oxford-pet" and not options.captions:
        write_captions(settings, captions, model="", template="a photo of a {label}")
    return settings


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--captions", type=Path, help="for Oxford Pet; by default, of the label")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.WARNING)
    arguments.out.mkdir(parents=True, exist_ok=True)
    for dataset in ("oxford-pet", "mvsa-single"):
        record = arguments.out / "scores.json"
        Study(experiment(dataset, arguments), record, arguments.seeds).print_tables()

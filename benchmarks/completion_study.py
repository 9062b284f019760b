"""Masking against mean, linear and diffusion fill, on MVSA-Single and Oxford Pet.

    python -m benchmarks.completion_study DATA --out FOLDER

DATA holds the folders mvsa-single and oxford-pet. Every run sets the same pairs aside. Finished
runs are kept in FOLDER/scores.json, so the command goes on where it stopped. It prints Markdown.
"""

import argparse
import json
import logging
import tempfile
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import fedweave
from fedweave.completion.captions import write_captions
from fedweave_core.experiment import load_settings
from fedweave_core.paths import write_atomically
from fedweave_core.settings import Settings

EXPERIMENTS = Path(__file__).parents[1] / "experiments" / "completion"
RATES = (0.1, 0.5, 0.9)
FILLS = ("mean", "linear", "diffusion")
TESTS = {"image+text": "all modalities", "image": "real images alone"}


class Study:
    """The runs on one data set."""

    def __init__(self, settings: Settings, record: Path, seeds: int) -> None:
        self.settings, self.record, self.seeds = settings, record, range(seeds)

    def scores(self, rate: float, seed: int, **completion: Any) -> dict[str, float]:
        """Test macro-F1 by modality set."""
        overrides = {f"completion.{key}".replace("_", "-"): v for key, v in completion.items()}
        overrides |= {"missing-rate": rate, "seed": seed, "personal": False}
        key = json.dumps([self.settings.dataset, self.settings.rounds, overrides], sort_keys=True)
        done = json.loads(self.record.read_bytes()) if self.record.exists() else {}
        if key not in done:
            with tempfile.TemporaryDirectory() as folder:
                result = fedweave.run(load_settings(self.settings, overrides), out=folder)
                done[key] = {n: result.summary["by_modalities"][n]["macro_f1"] for n in TESTS}
            write_atomically(self.record, json.dumps(done, indent=1).encode())
        return done[key]

    def print_tables(self) -> None:
        arms: dict[str, dict[str, Any]] = {
            "masking": {"method": "mask"},
            "masking, pairs added": {"method": "mask", "train_on_pairs": True},
            **{method: {"method": method} for method in FILLS},
        }
        for test, title in TESTS.items():
            whole = self.cell(test, 0.0, {"method": "mask"})
            print(f"\n{self.settings.dataset}, {title}. With nothing missing: {whole}\n")
            print("| Missing rate |", " | ".join(map(str, RATES)), "|")
            print("|---" * (1 + len(RATES)) + "|")
            for name, arm in arms.items():
                print(f"| {name} |", " | ".join(self.cell(test, r, arm) for r in RATES), "|")

    def cell(self, test: str, rate: float, arm: dict[str, Any]) -> str:
        values = [100 * self.scores(rate, seed, **arm)[test] for seed in self.seeds]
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
    parser.add_argument("--rounds", type=int, default=0)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.WARNING)
    arguments.out.mkdir(parents=True, exist_ok=True)
    for dataset in ("oxford-pet", "mvsa-single"):
        record = arguments.out / "scores.json"
        Study(experiment(dataset, arguments), record, arguments.seeds).print_tables()

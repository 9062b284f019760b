"""Rounds a second against pfl-research: same head, features, cohorts, steps and one core."""

import argparse
import contextlib
import io
import json
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch

import fedweave
from benchmarks.flower import har_settings
from benchmarks.stock import prepare_stock
from fedweave_core.errors import needs_extra
from fedweave_core.experiment import load_settings
from fedweave_core.node_config import NodeConfig
from fedweave_core.protocol.model_spec import ModelSpec
from fedweave_core.seeds import generator
from fedweave_core.settings import Settings
from models.network import initial_network
from server_app.nodes.fleet import device_id

with needs_extra("benchmarks"):
    from pfl.aggregate.simulate import SimulatedBackend
    from pfl.aggregate.weighting import WeightByDatapoints
    from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
    from pfl.callback.base import TrainingProcessCallback
    from pfl.data.dataset import Dataset
    from pfl.data.federated_dataset import FederatedDataset
    from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
    from pfl.metrics import Metrics
    from pfl.model.pytorch import PyTorchModel

ROUNDS_BY_COHORT = {10: 150, 100: 30}
# Plain FedAvg, which is what pfl runs.
PLAIN = {
    "strategy": "fedavg",
    "start": "random",
    "logit-adjustment": 0,
    "modality-dropout": 0,
    "learning-rate": 0.05,
    "validate-every": 5,
}


def main(options: list[str]) -> dict[str, Any]:
    parser = argparse.ArgumentParser(prog="python -m benchmarks simulation", description=__doc__)
    parser.add_argument("--threads", type=int, default=1, help="torch threads, for both")
    torch.set_num_threads(parser.parse_args(options).threads)
    results = {}
    with tempfile.TemporaryDirectory() as temporary:
        base, features = load_settings(har_settings(1), PLAIN), Path(temporary, "features")
        devices = prepare_stock(features, base, [NodeConfig()])
        for cohort, rounds in ROUNDS_BY_COHORT.items():
            settings = load_settings(base, {"rounds": rounds, "participation": cohort / devices})
            run = fedweave.run(settings, out=Path(temporary, str(cohort)))
            lines = (run.folder / "metrics.jsonl").read_text().splitlines()
            ours = _rate([json.loads(line)["seconds"] for line in lines])
            names = [device["name"] for device in run.summary["devices"]]
            seconds, accuracy = _run_pfl(features, settings, names, cohort)
            results[f"cohort_{cohort}"] = {
                "ratio": round(ours / _rate(seconds), 2),
                "rounds_per_second": round(ours, 2),
                "pfl_rounds_per_second": round(_rate(seconds), 2),
                "accuracy": round(run.summary["accuracy"], 3),
                "pfl_accuracy": round(accuracy, 3),
            }
    return {"ratio": min(r["ratio"] for r in results.values()), "dataset": base.dataset, **results}


def _rate(seconds: list[float]) -> float:
    """Rounds a second, without the first, in which both warm up."""
    return (len(seconds) - 1) / sum(seconds[1:])


class _Model(torch.nn.Module):
    def __init__(self, network: torch.nn.Module) -> None:
        super().__init__()
        self.network = network

    def loss(self, features: Any, present: Any, labels: Any) -> torch.Tensor:
        return torch.nn.functional.cross_entropy(self.network(features, present)[0], labels)

    def metrics(self, *batch: Any) -> dict[str, Any]:
        return {}  # spares pfl its evaluation on each device

    @torch.no_grad()
    def accuracy(self, features: Any, present: Any, labels: Any) -> float:
        return float((self.network(features, present)[0].argmax(1) == labels).float().mean())


def _run_pfl(
    folder: Path, settings: Settings, names: list[str], cohort: int
) -> tuple[list[float], float]:
    """Each round's seconds, and the test accuracy at the best validation round."""

    def read(name: str) -> list[torch.Tensor]:
        with np.load(folder / f"{name}.npz") as arrays:
            return [torch.from_numpy(arrays[key]) for key in ("features", "present", "labels")]

    users, validation = [read(f"train-{index}") for index in range(len(names))], read("val")
    by_id = np.argsort([device_id(name) for name in names])
    cohorts = (
        by_id[generator(settings.seed, "cohort", number).choice(len(names), cohort, False)]
        for number in range(1, settings.rounds + 1)
    )
    sampled = (user for chosen in cohorts for user in chosen)

    def shuffled(user: int) -> Dataset:
        order = torch.randperm(len(users[user][0]))
        return Dataset([column[order] for column in users[user]], user_id=str(user))

    spec = ModelSpec.model_validate_json((folder / "blueprint.json").read_bytes())
    module = _Model(initial_network(spec, settings.seed, residual=False))
    stamps, snapshots = [time.perf_counter()], []

    class Validate(TrainingProcessCallback):
        def after_central_iteration(
            self, aggregate_metrics: Any, model: Any, *, central_iteration: int
        ) -> Any:
            if (central_iteration + 1) % PLAIN["validate-every"] == 0:
                state = {key: value.clone() for key, value in module.state_dict().items()}
                snapshots.append((module.accuracy(*validation), state))
            stamps.append(time.perf_counter())
            return False, Metrics()

    with contextlib.redirect_stdout(io.StringIO()):
        FederatedAveraging().run(
            NNAlgorithmParams(settings.rounds, settings.rounds + 1, cohort, None),
            SimulatedBackend(
                FederatedDataset(shuffled, lambda: next(sampled)), None, [WeightByDatapoints()]
            ),
            PyTorchModel(module, torch.optim.SGD, torch.optim.SGD(module.parameters(), lr=1)),
            NNTrainHyperParams(settings.batch_size, settings.local_epochs, settings.learning_rate),
            NNEvalHyperParams(None),
            callbacks=[Validate()],
        )
    module.load_state_dict(max(snapshots, key=lambda snapshot: snapshot[0])[1])
    return np.diff(stamps).tolist(), module.accuracy(*read("test"))

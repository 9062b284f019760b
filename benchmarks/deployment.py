"""A round with evaluation on real nodes, against a stock Flower app on the same nodes."""

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.local_fleet import LocalFleet
from benchmarks.memory import WORKER, PeakMemory
from benchmarks.stock import prepare_stock, run_stock
from fedweave.deployment.runs import delivered, finished_rounds, read_summary
from fedweave.flower.process_guard import path_with_scripts
from fedweave_core.experiment import load_settings
from fedweave_core.node_config import NodeConfig


def main(options: list[str]) -> dict[str, Any]:
    parser = argparse.ArgumentParser(prog="python -m benchmarks deployment", description=__doc__)
    parser.add_argument("--rounds", type=int, default=8)
    parser.add_argument("--stock-rounds", type=int, default=3)
    parser.add_argument("--nodes", type=int, default=2, choices=(1, 2, 3), help="a core for each")
    arguments = parser.parse_args(options)

    with tempfile.TemporaryDirectory() as temporary:
        settings = {"rounds": arguments.rounds, "validate-every": 1, "start": "random"}
        fleet = LocalFleet(Path(temporary), settings, nodes=arguments.nodes)
        memory = PeakMemory(fleet.services["pi-a"])
        with fleet.running():
            ours = _time_fedweave(fleet, memory)
            summary = read_summary(fleet.run)
            stock = _time_stock(fleet, arguments.stock_rounds)

    return {
        "ratio": round(stock / ours, 2),
        "nodes": arguments.nodes,
        "seconds_per_round": round(ours, 2),
        "stock_seconds_per_round": round(stock, 2),
        "node_peak_megabytes": memory.with_libraries_once(),
        "worker_peak_megabytes": round(memory.peaks[WORKER][0] * 1024 / 1e6),
        "macro_f1": round(summary["macro_f1"], 3),
    }


def _time_fedweave(fleet: LocalFleet, memory: PeakMemory) -> float:
    """Seconds per round after the first."""
    round_ends: dict[int, float] = {}

    def observe() -> bool:
        if done := finished_rounds(fleet.run):
            round_ends.setdefault(done, (fleet.run / "checkpoints").stat().st_mtime)
        memory.sample()
        time.sleep(0.3)  # the watching must not take the nodes' cores
        return delivered(fleet.run) == set(fleet.manifests)

    fleet.wait_until(observe, 3600)
    return statistics.fmean(np.diff(list(round_ends.values())) / np.diff(list(round_ends)))


def _time_stock(fleet: LocalFleet, rounds: int) -> float:
    """Seconds per round after the first, with stock node settings and no proxy in the way."""
    fleet.services["run"].stop()
    for name in fleet.manifests:
        node = fleet.services[name]
        node.terminate()
        del node.environment["FLWR_SUPEREXEC_TASK_POLL_INTERVAL"]
        node.command[node.command.index("--superlink") + 1] = f"127.0.0.1:{fleet.link_port}"
        node.start()

    settings = load_settings(fleet.experiment, {"rounds": rounds})
    nodes = [NodeConfig(name=name, data=manifest) for name, manifest in fleet.manifests.items()]
    folder = fleet.root / "stock"
    cohort = prepare_stock(folder, settings, nodes)
    environment = os.environ | {
        "FLWR_HOME": str(fleet.folder / "flwr"),
        "PATH": path_with_scripts(),
    }
    result = run_stock(folder, settings, environment, cohort=cohort, federated_evaluation=True)
    return statistics.fmean(np.diff(result["round_ends"][1:]))

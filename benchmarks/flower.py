"""200 rounds through `flwr run`, whole process, against a stock app with a node per device."""

import argparse
import json
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from benchmarks.stock import flwr_run, prepare_stock, run_stock
from fedweave.flower.app_bundle import copy_project
from fedweave.flower.local_superlink import local_superlink, simulation_size
from fedweave.flower.process_guard import path_with_scripts
from fedweave.flower.submit import run_config
from fedweave_core.experiment import load_settings
from fedweave_core.node_config import NodeConfig
from fedweave_core.settings import Settings

COHORT = 10


def main(options: list[str]) -> dict[str, Any]:
    parser = argparse.ArgumentParser(prog="python -m benchmarks flower", description=__doc__)
    parser.add_argument("--rounds", type=int, default=200)
    parser.add_argument(
        "--tuned",
        action="store_true",
        help="also time stock with an actor on each core, and ours on Flower's default two nodes",
    )
    arguments = parser.parse_args(options)
    settings = har_settings(arguments.rounds)

    with tempfile.TemporaryDirectory() as temporary:
        root = Path(temporary)
        devices = prepare_stock(root / "stock", settings, [NodeConfig()])  # fills our cache too
        alike = {"participation": COHORT / devices, "start": "random", "validate-every": 5}
        settings = load_settings(settings, alike)
        copy_project(root / "app")
        seconds: dict[str, float] = {}

        with _timed_link(root / "ours", seconds) as environment:
            config = run_config(settings, out=root / "run", resume=False)
            result, size = root / "run/summary.json", _federation(**simulation_size())
            flwr_run(root / "app", config, result, environment, size)
        summary = json.loads((root / "run/summary.json").read_bytes())
        lines = (root / "run/metrics.jsonl").read_text().splitlines()

        with _timed_link(root / "theirs", seconds) as environment:
            size = _federation(num_supernodes=devices)
            stock = run_stock(root / "stock", settings, environment, size, cohort=COHORT)
        if arguments.tuned:
            with _timed_link(root / "default", seconds) as environment:
                config = run_config(settings, out=root / "run2", resume=False)
                flwr_run(root / "app", config, root / "run2/summary.json", environment)
            os.environ["OMP_NUM_THREADS"] = "1"
            (root / "stock/result.json").unlink()
            with _timed_link(root / "tuned", seconds) as environment:
                size = _federation(num_supernodes=devices, client_resources_num_cpus=1)
                run_stock(root / "stock", settings, environment, size, cohort=COHORT)

    return {
        "ratio": round(seconds["theirs"] / seconds["ours"], 2),
        "dataset": settings.dataset,
        "devices": devices,
        "rounds": settings.rounds,
        "seconds": round(seconds["ours"], 1),
        "two_node_seconds": round(seconds["default"], 1) if arguments.tuned else None,
        "stock_seconds": round(seconds["theirs"], 1),
        "tuned_stock_seconds": round(seconds["tuned"], 1) if arguments.tuned else None,
        "seconds_per_round": round(median(json.loads(line)["seconds"] for line in lines), 3),
        "stock_seconds_per_round": round(median(np.diff(stock["round_ends"])), 3),
        "accuracy": round(summary["accuracy"], 3),
        "stock_accuracy": round(stock["accuracy"], 3),
    }


def har_settings(rounds: int) -> Settings:
    """UCI-HAR where it is at hand, and otherwise the demo's recordings, on 105 devices."""
    archive = Path(os.environ.get("FEDWEAVE_TEST_DATA", ""), "uci-har.zip")
    if archive.exists():
        experiment = Path(__file__).parents[1] / "experiments" / "uci-har.yaml"
        return load_settings(experiment, {"data": str(archive), "rounds": rounds})
    fleet = {"devices": 105, "partition": "dirichlet", "dirichlet-alpha": 0.1}
    return load_settings(None, fleet | {"start": "random", "rounds": rounds})


def _federation(**size: int) -> tuple[str, str]:
    pairs = (f"{key.replace('_', '-')}={value}" for key, value in size.items())
    return "--federation-config", " ".join(pairs)


@contextmanager
def _timed_link(home: Path, seconds: dict[str, float]) -> Iterator[dict[str, str]]:
    """Time a block, from a cold SuperLink to its end. Yields the environment for `flwr`."""
    home.mkdir()
    began = time.perf_counter()
    with local_superlink() as address:
        (home / "config.toml").write_text(
            f'[superlink]\ndefault = "own"\n[superlink.own]\naddress = "{address}"\ninsecure = true'
        )
        yield os.environ | {"FLWR_HOME": str(home), "PATH": path_with_scripts()}
    seconds[home.name] = time.perf_counter() - began

"""A round with evaluation on three real nodes, against a stock Flower app on the same nodes."""

import argparse
import os
import re
import statistics
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.local_fleet import SENSORS, LocalFleet, Service
from benchmarks.stock import prepare_stock, run_stock
from fedweave.fleet.runs import delivered, finished_rounds, read_summary
from fedweave.tether import path_with_scripts
from fedweave_core.experiment import load_settings
from fedweave_core.node_config import NodeConfig


def main(options: list[str]) -> dict[str, Any]:
    parser = argparse.ArgumentParser(prog="python -m benchmarks deployment", description=__doc__)
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--stock-rounds", type=int, default=4)
    arguments = parser.parse_args(options)

    with tempfile.TemporaryDirectory() as temporary:
        settings = {"rounds": arguments.rounds, "validate-every": 1, "start": "random"}
        fleet = LocalFleet(Path(temporary), settings)
        with fleet.running():
            ours, peak = _time_fedweave(fleet)
            summary = read_summary(fleet.run)
            stock = _time_stock(fleet, arguments.stock_rounds)

    return {
        "ratio": round(stock / ours, 2),
        "seconds_per_round": round(ours, 2),
        "stock_seconds_per_round": round(stock, 2),
        "node_peak_megabytes": round(peak / 1e6),
        "macro_f1": round(summary["macro_f1"], 3),
    }


def _time_fedweave(fleet: LocalFleet) -> tuple[float, int]:
    """Seconds per round after the first, and the peak memory of a node with two sensors."""
    round_ends: dict[int, float] = {}
    peaks: dict[str, int] = {}

    def observe() -> bool:
        if done := finished_rounds(fleet.run):
            round_ends.setdefault(done, (fleet.run / "checkpoints").stat().st_mtime)
        _record_peaks(fleet.services["pi-a"], peaks)
        return delivered(fleet.run) == set(SENSORS)

    fleet.wait_until(observe, 3600)
    pace = np.diff(list(round_ends.values())) / np.diff(list(round_ends))
    return statistics.fmean(pace), sum(peaks.values())


def _record_peaks(node: Service, peaks: dict[str, int]) -> None:
    """The peak resident size of each kind of process. Their sum counts shared libraries twice."""
    for kind in ("flower-supernode", "flower-superexec", "flwr-clientapp", "worker_loop"):
        for process in node.processes(kind):
            with suppress(OSError):
                status = Path(f"/proc/{process.pid}/status").read_text()
                for kilobytes in re.findall(r"VmHWM:\s*(\d+)", status):
                    peaks[kind] = max(peaks.get(kind, 0), int(kilobytes) * 1024)


def _time_stock(fleet: LocalFleet, rounds: int) -> float:
    """Seconds per round after the first, with stock node settings and no proxy in the way."""
    fleet.services["run"].stop()
    for name in SENSORS:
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

"""What the start costs with many devices and wide features: `python -m benchmarks.large_sum`.

The devices are real ones, hosted in other processes, so the memory measured is the server's.
"""

import argparse
import json
import resource
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

import fedweave  # noqa: F401 - switches Flower's telemetry off

# isort: split
from flwr.app import Message
from flwr.clientapp import ClientApp

from client_app.node import serve
from fedweave.flower.in_process import InProcessGrid
from fedweave_core.cores import usable_cores
from fedweave_core.experiment import load_settings
from fedweave_core.protocol.envelope import packet_bytes, packet_record
from fedweave_core.protocol.secure_sum.server import RunningSum
from server_app.app import conduct

WIDTHS = {"acc": 680, "gyro": 680, "photo": 1280, "depth": 1280}
CLASSES, ROWS = 10, 30


class HostedGrid(InProcessGrid):
    """Each node lives in one of a few worker processes."""

    def __init__(self, configs: list[dict[str, Any]], hosts: list[ProcessPoolExecutor]) -> None:
        super().__init__(ClientApp(), configs)
        self.hosts = hosts

    def deliver(self, messages: Sequence[Message]) -> list[Message]:
        answers = []
        for message in messages:
            node, call = message.metadata.dst_node_id, packet_bytes(message.content)
            host = self.hosts[node % len(self.hosts)]
            answers.append(host.submit(serve, call, self.contexts[node].node_config))
        pairs = zip(messages, answers, strict=True)
        return [Message(packet_record(a.result()), reply_to=message) for message, a in pairs]


def write_device(folder: Path, number: int) -> dict[str, Any]:
    rng, lines = np.random.default_rng(number), [",".join(["label", "split", *WIDTHS])]
    for row, label in enumerate(rng.choice(rng.permutation(CLASSES)[:3], ROWS)):
        centre = 0.1 * np.random.default_rng(label).normal(size=sum(WIDTHS.values()))
        parts = np.split(rng.normal(centre), np.cumsum(list(WIDTHS.values()))[:-1])
        cells = (" ".join(map("{:.3f}".format, part)) for part in parts)
        lines.append(
            ",".join([str(label), ("train", "train", "train", "val", "test")[row % 5], *cells])
        )
    (manifest := folder / f"{number}.csv").write_text("\n".join(lines))
    return {"name": f"pi-{number}", "data": str(manifest), "state-dir": str(folder / str(number))}


def main() -> dict[str, Any]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", type=int, default=200)
    devices, unmasking, total = parser.parse_args().devices, [], RunningSum.total

    def timed(running: RunningSum, revealed: Any) -> np.ndarray:
        began = time.thread_time()
        values = total(running, revealed)
        unmasking.append(time.thread_time() - began)
        return values

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.enter_context(
            patch.dict("os.environ", FEDWEAVE_CACHE=str(folder), OMP_NUM_THREADS="1")
        )
        stack.enter_context(patch.object(RunningSum, "total", timed))
        hosts = [
            stack.enter_context(ProcessPoolExecutor(1, get_context("spawn")))
            for _ in range(usable_cores())
        ]
        grid = HostedGrid([write_device(folder, number) for number in range(devices)], hosts)
        settings = load_settings(None, {"modalities": dict.fromkeys(WIDTHS, "vector"), "rounds": 0})
        summary = conduct(grid, settings, folder / "run", resume=False)
    return {
        "devices": len(summary["devices"]),
        "macro_f1": round(summary["macro_f1"], 3),
        **summary["traffic"],
        "server_peak_megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 // 10**6,
        "unmasking_cpu_seconds": round(sum(unmasking), 1),
    }


if __name__ == "__main__":
    print(json.dumps(main()))

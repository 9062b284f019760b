"""One window of the demo's two sensors, warm: fedweave beside aeon's MiniRocket classifier.

Both are trained on the same samples, and use one thread, which is faster for one window.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from aeon.classification.convolution_based import MiniRocketClassifier
from threadpoolctl import threadpool_limits

import fedweave
from fedweave_core.readers import read_samples
from fedweave_core.settings import Settings

FIRST_ANSWER = """
import json, re, sys, numpy, fedweave
window = numpy.load(sys.argv[1] + "/window.npy")
fedweave.load(sys.argv[1]).predict({"acc": window[:, :3], "gyro": window[:, 3:]})
print(int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) // 1024)
"""


def first_answer(run: Path, window: np.ndarray) -> dict[str, float]:
    """Of a new process, with the files in the system's cache."""
    np.save(run / "window.npy", window)
    seconds = []
    for _ in range(5):
        start = time.perf_counter()
        megabytes = subprocess.check_output([sys.executable, "-c", FIRST_ANSWER, run])
        seconds.append(time.perf_counter() - start)
    return {"seconds": round(float(np.median(seconds)), 2), "megabytes": json.loads(megabytes)}


def main(options: list[str]) -> dict:
    parser = argparse.ArgumentParser(prog="python -m benchmarks predict", description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args(options)

    table = read_samples(Settings(dataset="watch"))
    windows = np.concatenate([table.cells["acc"], table.cells["gyro"]], axis=2)
    labels, is_test = np.array(table.labels), np.array(table.splits) == "test"
    peer = MiniRocketClassifier(random_state=0).fit(
        windows[~is_test].swapaxes(1, 2), labels[~is_test]
    )
    with tempfile.TemporaryDirectory() as folder:
        model = fedweave.load(run := fedweave.run(out=Path(folder, "run")).folder)
        cold, stream = first_answer(run, windows[0]), model.stream()

        def sensors(window: np.ndarray) -> dict[str, np.ndarray]:
            return {"acc": window[:, :3], "gyro": window[:, 3:]}

        by_channel = np.ascontiguousarray(windows.swapaxes(1, 2))[:, None]
        contenders: dict[str, Callable[[int], str]] = {
            "minirocket": lambda row: peer.predict(by_channel[row])[0],
            "stream": lambda row: stream.push(sensors(windows[row]))[0].prediction,
            "predict": lambda row: model.predict(sensors(windows[row])),
        }
        seconds: dict[str, list[float]] = {name: [] for name in contenders}
        answers: dict[str, list[str]] = {name: [] for name in contenders}
        with threadpool_limits(1):
            for rows in np.array_split(np.flatnonzero(is_test), 10) * arguments.repeats:
                for name, contender in contenders.items():
                    for row in rows:
                        start = time.perf_counter()
                        answer = contender(row)
                        seconds[name].append(time.perf_counter() - start)
                        answers[name] += [answer] * isinstance(answer, str)
    medians = {name: float(np.median(own)) for name, own in seconds.items()}
    truth = np.tile(labels[is_test], arguments.repeats)
    return {
        "ratio": round(medians["minirocket"] / medians["stream"], 2),
        "ratio_with_a_data_frame": round(medians["minirocket"] / medians["predict"], 2),
        "milliseconds": {name: round(1000 * own, 2) for name, own in medians.items()},
        "accuracy": {
            n: round(float(np.mean(truth == own)), 3) for n, own in answers.items() if own
        },
        "first_answer": cold,
    }

"""Long-lived worker processes, each of which imports torch once and does one run at a time.

They are plain subprocesses. A multiprocessing pool would run the caller's script again, and
one killed worker would fail the runs of all the others.
"""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue

from fedweave_core.cores import usable_cores
from fedweave_core.progress import log, progress
from fedweave_core.settings import Settings

DEFAULT_MAX_JOBS = 8  # each holds torch and the features
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def run_all(
    runs: dict[str, Settings], folder: Path, logs: Path, jobs: int | None
) -> dict[str, str]:
    """Do or resume each run in `folder`. Returns the reason for each one that failed."""
    if not runs:
        return {}
    logs.mkdir(exist_ok=True)
    cores = usable_cores()
    workers = [_Worker() for _ in range(min(jobs or min(cores, DEFAULT_MAX_JOBS), len(runs)))]
    idle: SimpleQueue[_Worker] = SimpleQueue()
    for worker in workers:
        idle.put(worker)

    def attempt(name: str) -> str | None:
        worker = idle.get()
        try:
            return worker.run(runs[name], folder / name, logs / f"{name}.log")
        finally:
            idle.put(worker)

    failures, threads = {}, ThreadPoolExecutor(len(workers))
    try:
        with progress("Runs", len(runs)) as advance:
            names = {threads.submit(attempt, name): name for name in runs}
            for done in as_completed(names):
                if reason := done.result():
                    failures[names[done]] = reason
                    log.warning("The run %s failed: %s", names[done], reason)
                advance(1)
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
        for worker in workers:
            worker.kill()
        threads.shutdown()
        for worker in workers:
            worker.reap()
    return failures


class _Worker:
    """A process that starts with its first run, and again after a crash."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None

    def run(self, settings: Settings, out: Path, log_file: Path) -> str | None:
        """None, or why the run failed."""
        self._process = process = self._process or subprocess.Popen(
            [sys.executable, "-P", "-m", "fedweave.sweeps.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | _ONE_THREAD | {"PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,  # Ctrl-C is for the sweep, which then ends its workers
        )
        assert process.stdin and process.stdout
        job = {"settings": settings.plain(), "out": str(out), "log": str(log_file)}
        with suppress(BrokenPipeError):
            process.stdin.write(json.dumps(job).encode() + b"\n")
            process.stdin.flush()
        if reply := process.stdout.readline():
            return json.loads(reply)
        self.reap()
        return (
            f"Its process ended with status {process.returncode}. If memory ran out, lower --jobs."
        )

    def kill(self) -> None:
        if process := self._process:
            process.kill()

    def reap(self) -> None:
        if process := self._process:
            process.communicate()
        self._process = None

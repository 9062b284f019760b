"""A real fleet on one machine, run from its generated unit files as systemd would run them."""

import shlex
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil
import yaml

from fedweave.flower.process_guard import free_port, guarded
from fedweave_core.experiment import load_settings
from fedweave_core.readers import read_samples

# The devices share one sensor and differ in the others. Subjects 8 to 10 are their test data.
SENSORS = {"pi-a": ["acc", "gyro"], "pi-b": ["acc", "spin"], "pi-c": ["acc"]}
SUBJECTS = {"pi-a": (1, 2, 3), "pi-b": (4, 5), "pi-c": (6, 7)}
RESTART_SECONDS = 3


class Service:
    """One unit file's command, with its folder and environment."""

    def __init__(self, unit: Path, logs: Path, name: str) -> None:
        entries = [line.replace("%%", "%").partition("=") for line in unit.read_text().split("\n")]
        single = {key: value for key, _, value in entries}
        variables = [shlex.split(value)[0] for key, _, value in entries if key == "Environment"]
        self.command = shlex.split(single["ExecStart"].replace("$$", "$"))
        self.folder = Path(single["WorkingDirectory"])
        self.environment = dict(variable.split("=", 1) for variable in variables)
        self.environment["HOME"] = str(self.folder)
        self.log = logs / f"{name}.log"
        self._stack = ExitStack()
        self._guard: subprocess.Popen[bytes] | None = None
        self._started = 0.0

    def start(self) -> None:
        self.stop()
        self._started = time.monotonic()
        self._guard = self._stack.enter_context(
            guarded(self.command, folder=self.folder, log=self.log, environment=self.environment)
        )

    def stop(self) -> None:
        self._stack.close()
        self._guard = None

    def terminate(self) -> None:
        """Stop as `systemctl stop` does, which lets a node sign off."""
        assert self._guard
        self.processes()[0].terminate()
        self._guard.wait(30)
        self.stop()

    def wait_for_line(self, words: str) -> None:
        """Wait until the log holds `words`. Raises if the service ends without them."""
        assert self._guard
        while True:
            ended = self._guard.poll() is not None
            if words in (said := self.log.read_text()):
                return
            if ended or time.monotonic() > self._started + 300:
                raise RuntimeError(f"The service never said '{words}':\n{said}")
            time.sleep(0.1)

    def restart_if_dead(self) -> None:
        due = time.monotonic() > self._started + RESTART_SECONDS
        if self._guard and self._guard.poll() is not None and due:
            self.start()

    def processes(self, word: str = "") -> list[psutil.Process]:
        """The service's processes whose command line holds `word`, the main one first."""
        assert self._guard
        found = []
        for process in psutil.Process(self._guard.pid).children(recursive=True):
            with suppress(psutil.Error):
                if process.cmdline() and word in " ".join(process.cmdline()):
                    found.append(process)
        return found


class LocalFleet:
    """The server's services, and a node for each device, made by `fedweave deploy`."""

    def __init__(
        self,
        root: Path,
        settings: dict[str, Any],
        *,
        host: str = "127.0.0.1",
        nodes: int = 3,
        manifests: dict[str, Path] | None = None,
        options: Mapping[str, Sequence[str]] = {},
    ) -> None:
        """Without `manifests`, the first `nodes` of three devices share out the demo's data.

        `options` are those of `add-node`, by device.
        """
        self.root, self.folder = root, root / "fleet"
        self.port, self.link_port = free_port(), free_port()
        self.experiment = root / "watch.yaml"
        sensor = {"kind": "signal", "rate": 50}
        modalities = {name: dict(sensor) for name in ("acc", "gyro", "spin")}
        self.experiment.write_text(yaml.safe_dump({"modalities": modalities, **settings}))
        self.manifests = manifests or dict(
            list(write_watch_manifests(root / "data").items())[:nodes]
        )
        ports = ("--port", self.port, "--link-port", self.link_port)
        self.deploy("init", self.experiment, "--host", host, "--listen", host, *ports)
        self.services = {
            name: Service(self.folder / "units" / f"fedweave-{name}.service", root, name)
            for name in ("link", "proxy", "run")
        }
        for name, manifest in self.manifests.items():
            self.add_node(name, manifest, *options.get(name, ()))

    @property
    def run(self) -> Path:
        return (self.folder / "runs" / "current").resolve()

    def add_node(self, name: str, manifest: Path, *options: str) -> Service:
        place = ("--home", self.bundle(name), "--venv", sys.prefix, "--port", free_port())
        self.deploy("add-node", name, "--data", manifest, *place, *options)
        self.services[name] = Service(self.bundle(name) / "fedweave-node.service", self.root, name)
        self.services[name].environment["OMP_NUM_THREADS"] = "1"  # these nodes share their cores
        return self.services[name]

    def bundle(self, name: str) -> Path:
        return self.folder / "bundles" / name

    def deploy(self, *arguments: object) -> str:
        """The output of `fedweave deploy ...` on this fleet."""
        command = [sys.executable, "-m", "fedweave", "deploy", *map(str, arguments)]
        return subprocess.check_output([*command, "--fleet", self.folder], text=True)

    def wait_until(self, happened: Callable[[], object], seconds: float) -> None:
        """Wait, and meanwhile start again any service that has died."""
        deadline = time.monotonic() + seconds
        while not happened():
            if time.monotonic() > deadline:
                logs = (s.log for s in self.services.values() if s.log.exists())
                tails = "\n".join(f"--- {log}\n{log.read_text()[-2000:]}" for log in logs)
                raise TimeoutError(f"Still waiting after {seconds} s.\n{tails}")
            for service in self.services.values():
                service.restart_if_dead()
            time.sleep(0.2)

    @contextmanager
    def running(self, names: Sequence[str] = ()) -> Iterator[None]:
        """Start the named services, or all. Every service has ended when the block has."""
        try:
            for name in names or self.services:
                self.services[name].start()
            yield
        finally:
            for service in self.services.values():
                service.stop()


def write_watch_manifests(
    folder: Path, sensors_of: Mapping[str, Sequence[str]] = SENSORS
) -> dict[str, Path]:
    """Deal out the demo's smartwatch windows. `spin` is the gyroscope's magnitude alone."""
    table = read_samples(load_settings())
    assert table.devices and table.groups
    manifests = {}
    for number, (name, sensors) in enumerate(sensors_of.items()):
        (folder / name).mkdir(parents=True)
        subjects = {f"subject-{subject}" for subject in SUBJECTS[name]}
        rows = []
        for row, device in enumerate(table.devices):
            if device in subjects or (not device and row % len(SENSORS) == number):
                acc, gyro = (np.asarray(table.cells[sensor][row]) for sensor in ("acc", "gyro"))
                signals = {"acc": acc, "gyro": gyro, "spin": np.linalg.norm(gyro, axis=1)[:, None]}
                files = {sensor: f"{sensor}-{row}.npy" for sensor in sensors}
                for sensor, file in files.items():
                    np.save(folder / name / file, signals[sensor])
                split = "train" if device else "test"  # the fleet chooses who validates
                facts = {"label": table.labels[row], "split": split, "group": table.groups[row]}
                rows.append(facts | files)
        manifests[name] = folder / name / "samples.csv"
        pd.DataFrame(rows).to_csv(manifests[name], index=False)
    return manifests

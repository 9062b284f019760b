"""A fleet folder, its planner and its devices in one process: all but Flower's own processes."""

import json
import zlib
from datetime import timedelta
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pandas as pd
import yaml
from flwr.app import Context, RecordDict
from typer.testing import CliRunner

from client_app.node import release
from fedweave.cli import app
from fedweave.deployment.planner import Planner
from fedweave.deployment.record import FleetRecord, Member, read_fleet, write_fleet
from fedweave.deployment.server import create_fleet
from fedweave.deployment.status.facts import gather_status
from fedweave.deployment.versions.store import locked_history, read_history
from fedweave.deployment.visits import Node
from fedweave.flower.process_guard import free_port
from server_app.app import main
from tests.toy import RealFleet

WIDTHS = {"wrist": 8, "ankle": 6}
CLASSES = ("run", "sit", "walk")
EXPERIMENT = {"modalities": dict.fromkeys(WIDTHS, "vector"), "rounds": 0}


def recordings(seed, count=90, classes=CLASSES, sensors=("wrist",)):
    """Rows with no `split`, whose classes lie well apart."""
    rng = np.random.default_rng(zlib.crc32(str(seed).encode()))
    table = {"label": [classes[row % len(classes)] for row in range(count)]}
    for name in sensors:
        width = WIDTHS[name]
        centres = [
            np.random.default_rng([width, zlib.crc32(label.encode())]).normal(size=width)
            for label in table["label"]
        ]
        values = 2 * np.array(centres) + rng.normal(size=(count, width))
        table[name] = [" ".join(f"{value:.6g}" for value in row) for row in values]
    return pd.DataFrame(table)


def append(manifest, rows):
    pd.concat([pd.read_csv(manifest), rows]).to_csv(manifest, index=False)


def shuffle_labels(manifest):
    rows = pd.read_csv(manifest)
    rows["label"] = np.random.default_rng(len(rows)).permutation(rows["label"])
    rows.to_csv(manifest, index=False)


class Supervised:
    """The fleet folder in `root`, whose devices answer through `grid`."""

    def __init__(self, root, grid):
        self.root, self.folder, self.grid = root, root / "fleet", grid
        self.experiment = read_fleet(self.folder).experiment
        self.off, self.jobs = set(), []
        # Seeded, as a test must not turn on the luck of a device's secret weights.
        self._secrets = SimpleNamespace(token_bytes=np.random.default_rng(0).bytes)
        self.restart()

    def restart(self, **settings):
        """The supervisor, after an edit of the experiment if there are `settings`."""
        if settings:
            self.experiment.write_text(yaml.safe_dump(EXPERIMENT | settings))
        self.planner = Planner(self.folder)

    def add(self, name):
        fleet, member = read_fleet(self.folder), Member(public_key=name, token_hash=name)
        write_fleet(self.folder, fleet.changed(devices=fleet.devices | {name: member}))

    def deploy(self, *arguments):
        arguments = ["deploy", *map(str, arguments), "--fleet", str(self.folder)]
        return CliRunner().invoke(app, arguments, catch_exceptions=False).output

    def nodes(self):
        members = read_fleet(self.folder).devices
        names = {node: own.node_config["name"] for node, own in self.grid.contexts.items()}
        self.grid.offline = self.off | (set(names.values()) - members.keys())
        return [Node(n, name, name not in self.off) for n, name in names.items() if name in members]

    def step(self):
        """Carry out the next job. If there is none, return what the supervisor would say."""
        if isinstance(job := self.planner.next_job(self.nodes()), str):
            return job
        self.jobs.append(job)
        try:
            with patch("client_app.state.run_notes.secrets", self._secrets):
                main(self.grid, Context(1, 0, {}, RecordDict(), job.config))
        finally:
            release()
            self.planner.finish(job)

    def settle(self):
        for _ in range(10):
            if news := self.step():
                return news
        raise AssertionError("The supervisor does not come to rest.")

    def refresh(self):
        """The version that `deploy refresh` makes."""
        self.deploy("refresh")
        self.settle()
        return self.history.versions[-1]

    def wait(self, **span):
        """Let time pass, until the devices have been visited."""
        with locked_history(self.folder) as history:
            history.refreshed -= timedelta(**span)
            history.run.time -= timedelta(**span)
        self.restart()
        return self.settle()

    def manifest(self, name):
        return self.root / f"{name}.csv"

    @property
    def history(self):
        return read_history(self.folder)

    @property
    def status(self):
        return json.loads(gather_status(self.folder).model_dump_json())

    def model(self, number):
        return (self.folder / f"versions/{number}/model.safetensors").read_bytes()

    def held(self, names="abc"):
        """The version whose bytes are on each device's disk. Of equal ones, the newest."""
        numbers = {self.model(version.number): version.number for version in self.history.versions}
        paths = (self.root / name / "model/model.safetensors" for name in names)
        return [numbers.get(path.read_bytes()) if path.exists() else 0 for path in paths]


class OperatedFleet(Supervised):
    """A new one. `spare` devices have data, but are not members until `add` is called."""

    def __init__(self, root, members="abc", spare="d", **settings):
        (experiment := root / "x.yaml").write_text(yaml.safe_dump(EXPERIMENT | settings))
        ports = {"port": 1, "link_port": free_port()}
        record = FleetRecord(experiment=experiment, hosts=["localhost"], user="u", **ports)
        create_fleet(root / "fleet", record)
        super().__init__(root, RealFleet(root, {name: {"rows": 0} for name in members + spare}))
        for name in members + spare:
            recordings(name).to_csv(self.manifest(name), index=False)
        for name in members:
            self.add(name)

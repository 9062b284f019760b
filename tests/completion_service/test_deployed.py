"""The service as `fedweave deploy` sets it up, reached with a device's bundle."""

import tomllib
from pathlib import Path

import pytest
from typer.testing import CliRunner

from benchmarks.local_fleet import Service
from client_app.completion.client import Route, connect
from fedweave.cli import app
from fedweave.flower.process_guard import free_port
from fedweave_core.completion import completion_pb2 as pb
from fedweave_core.completion.settings import CompletionSettings
from fedweave_core.errors import SettingsError
from fedweave_core.modality import Modality
from fedweave_core.node_config import NodeConfig
from models.extractors import make_extractor


def deploy(*arguments):
    assert CliRunner().invoke(app, ["deploy", *map(str, arguments)]).exit_code == 0


def test_a_consenting_device_is_served_until_it_is_removed(fitted, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("x.yaml").write_text("modalities: {photo: image, note: text}")
    completion = ["--completion-model", fitted, "--completion-port", free_port()]
    deploy("init", "x.yaml", "--host", "localhost", "--link-port", free_port(), *completion)
    deploy("add-node", "pi", "--data", "samples.csv")
    monkeypatch.chdir("fleet/bundles/pi")
    config = tomllib.loads(Path("node.toml").read_text())
    with pytest.raises(SettingsError, match="allow-embedding-upload"):
        Route.permitted(CompletionSettings(), NodeConfig.parse(config))
    consenting = NodeConfig.parse(config | {"allow-embedding-upload": True})
    route = Route.permitted(CompletionSettings(), consenting)
    fingerprint = make_extractor(Modality(kind="vector")).fingerprint

    service = Service(tmp_path / "fleet/units/fedweave-completion.service", tmp_path, "service")
    service.start()
    try:
        service.wait_for_line("Serving")
        with connect(route) as client:
            assert client.describe(fingerprint, pb.MEAN).feature_width == 3
            deploy("remove-node", "pi", "--fleet", tmp_path / "fleet")
            with pytest.raises(SettingsError, match="token"):
                client.describe(fingerprint, pb.MEAN)
    finally:
        service.stop()

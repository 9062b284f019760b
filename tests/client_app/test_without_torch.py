"""Devices whose worker is a real process that cannot import torch."""

import os
import signal

import pytest

from client_app.node import serve
from client_app.worker.caller import call_worker
from fedweave_core.errors import RunError
from fedweave_core.stored.model_file import file_hash
from fedweave_core.stored.run_layout import MODEL_FILE, PERSONAL_FILE
from tests.toy import RealFleet, metrics

pytestmark = pytest.mark.usefixtures("impatient")

HEAD = "from models.heads import Head\nclass Mine(Head): pass"
EXTRACTOR = "import torch"


@pytest.fixture
def fleet(tmp_path, monkeypatch):
    """Makes a fleet in which the device `pi` has no torch."""
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "torch.py").write_text("raise ModuleNotFoundError(name='torch')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=os.pathsep)
    monkeypatch.setattr(
        "tests.toy.serve", lambda call, c: (call_worker if c["name"] == "pi" else serve)(call, c)
    )

    def make(others="", *, light=True):
        made = RealFleet(tmp_path, {name: {} for name in ("pi", *others)})
        made.mark_light(["pi"] * light)
        return made

    yield make
    os.kill(int((tmp_path / "pi" / "worker-pi" / "pid").read_text()), signal.SIGKILL)


def test_a_light_device_goes_through_a_whole_run(fleet, tmp_path):
    summary = fleet("ab").run()
    assert (summary["light_devices"], summary["rounds"]) == (["pi"], 3)
    assert [device["macro_f1"] > 0.9 for device in summary["devices"]] == [True] * 3
    model = tmp_path / "pi" / "model"
    assert file_hash(model / MODEL_FILE) == file_hash(tmp_path / "run" / MODEL_FILE)
    assert (model / PERSONAL_FILE).exists()
    assert not any(line["dropped"] for line in metrics(tmp_path / "run"))


def test_what_needs_torch_is_named_to_the_server(fleet, tmp_path, monkeypatch):
    def refusal(grid, **settings):
        with pytest.raises(RunError) as caught:
            grid.run(join_timeout=0.2, **settings)
        return str(caught.value)

    monkeypatch.setattr("server_app.nodes.roster.RETRY_SECONDS", 60)
    (tmp_path / "head.py").write_text(HEAD)
    (tmp_path / "extractor.py").write_text(EXTRACTOR)
    said = refusal(fleet(light=False))
    assert "Training on pi needs torch" in said and "`light = true`" in said
    said = refusal(fleet(), head=f"{tmp_path}/head.py:Mine")
    assert "head.py:Mine' needs torch" in said and "PortableHead" in said
    wrist = {"kind": "vector", "extractor": f"{tmp_path}/extractor.py:Mine"}
    assert "The extractor of 'wrist' needs torch" in refusal(fleet(), modalities={"wrist": wrist})

import itertools

import pytest

import fedweave
from tests.training.toy import MODALITIES, write_manifest


@pytest.fixture(scope="session")
def manifest(tmp_path_factory):
    return write_manifest(tmp_path_factory.mktemp("toy") / "samples.csv")


@pytest.fixture
def train(manifest, tmp_path):
    """Run on the toy data, in a fresh folder unless `out` is given."""
    numbers = itertools.count()

    def run(**overrides):
        defaults = {"data": manifest, "modalities": MODALITIES, "devices": 6, "rounds": 4}
        return fedweave.run(**{**defaults, "out": tmp_path / f"run{next(numbers)}", **overrides})

    return run


@pytest.fixture
def impatient(monkeypatch):
    """A server that waits for moments where it would wait for seconds."""
    monkeypatch.setattr("server_app.fleet.GRACE_SECONDS", 0.1)
    monkeypatch.setattr("server_app.fleet.ROLL_CALL_SECONDS", 0)
    monkeypatch.setattr("server_app.roster.RETRY_SECONDS", 0)


@pytest.fixture
def log(caplog):
    caplog.set_level("INFO", "fedweave")
    return caplog

import itertools
import os
from pathlib import Path

import numpy as np
import pytest

import fedweave  # first, as it switches Flower's telemetry off
from tests.toy import MODALITIES, write_manifest


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep the tests out of the user's feature cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FEDWEAVE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def public_data():
    """The folder of public data sets that FEDWEAVE_TEST_DATA names."""
    folder = os.environ.get("FEDWEAVE_TEST_DATA")
    if not folder:
        pytest.skip("FEDWEAVE_TEST_DATA is not set")
    return Path(folder).resolve()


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
    monkeypatch.setattr("server_app.nodes.requests.GRACE_SECONDS", 0.1)
    monkeypatch.setattr("server_app.nodes.requests.ROLL_CALL_SECONDS", 0)
    monkeypatch.setattr("server_app.nodes.roster.RETRY_SECONDS", 0)


@pytest.fixture
def seeded_noise(monkeypatch):
    """So that a test does not turn on the luck of the privacy noise."""
    stream = np.random.default_rng(0).bytes
    monkeypatch.setattr("fedweave_core.protocol.privacy.sampler.urandom", stream)


@pytest.fixture
def log(caplog):
    caplog.set_level("INFO", "fedweave")
    return caplog

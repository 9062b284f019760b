"""A device switches only to a model that works there."""

from dataclasses import replace

import numpy as np
import pytest

from client_app.handlers.deliver import deliver
from fedweave_core.node_config import NodeConfig
from fedweave_core.protocol.messages.deliver import Deliver
from fedweave_core.protocol.messages.inquire import Inquire
from fedweave_core.stored.model_file import StoredModel
from tests.toy import write_manifest


@pytest.fixture
def model(train):
    return StoredModel.read(train(rounds=0).folder)


@pytest.fixture
def device(tmp_path, model):
    """One that holds `model`."""
    data = write_manifest(tmp_path / "own.csv", rows=40, modalities=["wrist"])
    config = NodeConfig(name="pi", data=data, state_dir=tmp_path / "state")
    assert not give(model.to_file(), config).problem
    return config


def give(content, config):
    return deliver(Deliver(model=np.frombuffer(content, np.uint8), then=Inquire()), config)


def with_weights(model, value):
    return replace(model, models={n: np.full_like(w, value) for n, w in model.models.items()})


def with_spec(model, **changes):
    return replace(model, spec=model.spec.model_copy(update=changes))


def with_other_extractor(model):
    wrist = model.spec.sensors["wrist"].model_copy(update={"fingerprint": "other"})
    return with_spec(model, sensors=model.spec.sensors | {"wrist": wrist})


def without_its_sensor(model):
    return with_spec(model, sensors={f"{n}2": s for n, s in model.spec.sensors.items()})


@pytest.mark.parametrize(
    "spoil",
    [
        lambda model: model.to_file()[:-9],
        lambda model: with_weights(model, np.nan).to_file(),
        lambda model: with_spec(with_weights(model, 1), head="/absent/head.py:Head").to_file(),
        lambda model: with_other_extractor(model).to_file(),
        lambda model: without_its_sensor(model).to_file(),
    ],
)
def test_a_model_that_fails_here_is_refused(device, model, spoil):
    assert give(spoil(model), device).problem
    files = [path for path in device.state_dir.rglob("*") if path.is_file()]
    assert [path.read_bytes() for path in files] == [model.to_file()]


def test_unreadable_data_stops_no_rollback_and_the_model_before_stays(device, model):
    device.data.unlink()
    assert give(with_weights(model, np.nan).to_file(), device).problem
    assert not give(other := with_weights(model, 0).to_file(), device).problem
    assert (device.state_dir / "model/model.safetensors").read_bytes() == other
    assert (device.state_dir / "model/previous-model.safetensors").read_bytes() == model.to_file()

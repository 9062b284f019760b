import pytest

import fedweave
from tests import wearable


@pytest.fixture(scope="session")
def wrist_run(tmp_path_factory):
    return wearable.train(tmp_path_factory.mktemp("wrist"))


@pytest.fixture(scope="session")
def acc_run(tmp_path_factory):
    modalities = {"acc": wearable.MODALITIES["acc"]}
    return wearable.train(tmp_path_factory.mktemp("acc"), modalities=modalities)


@pytest.fixture
def wrist(wrist_run):
    return fedweave.load(wrist_run)

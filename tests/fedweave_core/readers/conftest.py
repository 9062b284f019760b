import pytest

from fedweave_core.experiment import load_settings
from fedweave_core.readers import read_samples


@pytest.fixture
def read(tmp_path):
    """Write a manifest, and read it with the given modalities."""

    def read(text, modalities, own_device=False, **settings):
        path = tmp_path / "samples.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        overrides = {"data": path, "modalities": modalities, **settings}
        return read_samples(load_settings(None, overrides), own_device=own_device)

    return read

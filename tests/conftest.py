import os
from pathlib import Path

import pytest

from fedweave_core.quiet import silence_flower

silence_flower()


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

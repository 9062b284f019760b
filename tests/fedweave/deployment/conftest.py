import pytest

from tests.operated import OperatedFleet


@pytest.fixture
def operated(tmp_path, impatient):
    """Three devices that hold the fleet's first version."""
    fleet = OperatedFleet(tmp_path)
    assert fleet.settle() == "Every device has the model."
    return fleet

import pytest

from tests.flower.consortium import Consortium


@pytest.fixture
def idle(tmp_path):
    """A consortium's files, with a site called north. No process has been started."""
    consortium = Consortium(tmp_path)
    consortium.add_site("north", budget="3,1e-5")
    return consortium

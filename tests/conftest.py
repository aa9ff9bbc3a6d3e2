import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def private_state_folder(tmp_path_factory, monkeypatch):
    """Keeps every test away from the user's own ledger."""
    monkeypatch.setenv("FEDCREDAL_LEDGER", str(tmp_path_factory.mktemp("state") / "ledger.sqlite"))

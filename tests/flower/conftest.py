from contextlib import suppress

import pytest

from fedcredal.flower import exchange, handlers, rounds


@pytest.fixture
def idle(tmp_path):
    """A consortium's files, with a site called north. No process has been started."""
    # It needs the pinned Flower, and the tests of `register` and `calibrate` run on any.
    from tests.flower.consortium import Consortium

    consortium = Consortium(tmp_path)
    consortium.add_site("north", budget="3,1e-5")
    return consortium


@pytest.fixture
def in_process(monkeypatch):
    """Replies come at once, and this process may make messages, as a ServerApp's may."""
    with suppress(ImportError):  # Older versions of Flower have no such thing.
        from flwr.supercore.task_identity import TaskIdentity

        for name in ("_run_id", "_node_id", "_task_id"):
            monkeypatch.setattr(TaskIdentity, name, 1)
    monkeypatch.setattr(handlers, "TICK_SECONDS", 0.001)
    monkeypatch.setattr(exchange, "POLL_SECONDS", 0.001)
    monkeypatch.setattr(rounds, "LATE_SECONDS", 0.05)

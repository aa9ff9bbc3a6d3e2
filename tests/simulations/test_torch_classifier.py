"""The torch example, with its server and nodes in this process."""

import importlib
from pathlib import Path

import pytest
from flwr.app import Context, RecordDict

import fedcredal as fc
from fedcredal.flower import kept_weights, protocol
from tests.flower.conftest import in_process  # noqa: F401
from tests.flower.grid import LocalGrid

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("in_process")]


class TrainingGrid(LocalGrid):
    def send_and_receive(self, messages, timeout):
        return self.pull_messages(list(self.push_messages(messages)))


def test_the_example_covers_and_its_retry_is_free(tmp_path, monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "simulations/torch_classifier")
    client, server, task = (
        importlib.import_module(f"triage.{name}") for name in ("client", "server", "task")
    )
    torch.manual_seed(0)

    def crashing(message, context):
        if message.metadata.message_type == protocol.QUERY:
            assert protocol.read_request(message.content).free
        return client.app(message, context)

    def run(*apps):
        grid = TrainingGrid([(app, {"partition-id": k}) for k, app in enumerate(apps)])
        server.app(grid, Context(1, 0, {}, RecordDict(), {"rounds": 2, "folder": str(tmp_path)}))

    with pytest.raises(fc.InputError, match="village"):
        run(client.app, client.app, crashing)
    paid = fc.Ledger().entries()
    assert len(paid) == 2
    run(*[client.app] * 3)  # The default ledger would refuse a second release.
    assert fc.Ledger().entries()[:2] == paid
    assert len(fc.Ledger().entries()) == 3

    predictor, model = fc.load(tmp_path / "predictor.json"), task.network()
    assert list(predictor.members) == ["city", "country"]
    model.load_state_dict(kept_weights(tmp_path, finished=True).to_torch_state_dict())
    features, labels = task.batches("city", "test").dataset.tensors
    sets = predictor.predict_set(model(features))
    assert sets[range(len(labels)), labels.numpy()].mean() > 0.86
    assert sets.sum(axis=1).mean() < 2.2  # An untrained network needs about 2.7.

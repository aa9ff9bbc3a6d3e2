"""The Flower guide's few lines that put a rule inside a model."""

import re
from pathlib import Path

import pytest

import fedcredal as fc

GUIDE = Path(__file__).parents[2] / "docs" / "jobs" / "flower-app.md"


@pytest.mark.slow
def test_the_rule_inside_a_model_gives_the_predictors_sets():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    model, features = torch.nn.Linear(3, 5), 4 * torch.randn(2000, 3)
    logits = model(features).detach()
    labels = torch.multinomial(logits.softmax(dim=-1), 1)[:, 0]
    study = fc.Study(score="lac", classes=list(range(5)), outputs="logits", private=False)
    predictor = fc.aggregate(study, [fc.release(study, logits[:1000], labels[:1000], site="a")])
    names = {"torch": torch, "model": model, "predictor": predictor}
    exec(re.search(r"```python\n(class WithSets.*?)```", GUIDE.read_text("utf-8"), re.S)[1], names)
    expected = predictor.predict_set(logits[1000:])
    assert 1 < expected.sum(axis=1).mean() < 4
    assert (names["shipped"](features)[1000:].numpy() == expected).all()

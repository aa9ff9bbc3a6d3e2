import numpy as np
import pytest
from scipy.special import expit

import fedcredal as fc

GENERATOR = np.random.default_rng(0)
LOGITS = GENERATOR.normal(size=(400, 3))
TRUTH, GROUPS = GENERATOR.uniform(size=LOGITS.shape) < expit(LOGITS), np.arange(400) % 2


def fitted(logits, kind=float):
    keys = {"outputs": "logits"} if logits else {}
    study = fc.Study(score="recall", classes=list("abc"), groups=[0, 1], private=False, **keys)
    outputs = (LOGITS if logits else expit(LOGITS)).astype(kind)
    return fc.aggregate(study, [fc.release(study, outputs, TRUTH, site="a", group=GROUPS)]), outputs


@pytest.mark.parametrize("logits", [False, True])
@pytest.mark.parametrize("kind", [np.float16, np.float32, np.float64, ">f4", np.longdouble])
@pytest.mark.parametrize("group", [GROUPS, 1])
def test_an_array_in_any_precision_gives_the_sets_that_its_numbers_do(logits, kind, group):
    predictor, outputs = fitted(logits, kind)
    outputs[0] = -0.0
    cutoffs = np.array([own["a"] for own in predictor.cutoffs().values()])[group]
    proba = expit(outputs.astype(float)) if logits else outputs.astype(float)
    expected = proba >= np.reshape(cutoffs, (-1, 1))
    assert (predictor.predict_set(outputs, group=group) == expected).all()
    assert (predictor.predict_set(outputs.tolist(), group=group) == expected).all()


@pytest.mark.parametrize(
    ("logits", "value", "cause"),
    [(False, np.nan, "NaN"), (True, np.nan, "NaN"), (False, -1e-9, "0 to 1"), (False, 2, "0 to 1")],
)
def test_a_bad_output_far_into_an_array_is_refused_with_its_row(logits, value, cause):
    predictor, outputs = fitted(logits, np.float32)
    outputs = np.tile(outputs, (500, 1))
    outputs[150_000, 1] = value
    with pytest.raises(fc.InputError, match=cause) as refusal:
        predictor.predict_set(outputs, group=0)
    assert refusal.value.row == 150_000


def test_probabilities_are_not_taken_for_logits():
    with pytest.raises(fc.InputError, match="probabilities"):
        fitted(logits=True)[0].predict_set(expit(LOGITS), group=0)

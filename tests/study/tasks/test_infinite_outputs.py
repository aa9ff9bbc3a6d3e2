import numpy as np
import pytest

import fedcredal as fc

GENERATOR = np.random.default_rng(0)
TIMES = GENERATOR.uniform(1, 20, 400)
GUESSES = TIMES * GENERATOR.uniform(0.8, 1.2, 400)
PRIVACY = pytest.mark.parametrize("privacy", [{"private": False}, {"epsilon": 8}])


def checked_predictor(study, outputs, labels):
    predictor = fc.aggregate(study, [fc.release(study, outputs, labels, site="a")])
    assert fc.audit(predictor, outputs, labels).overall.coverage >= 0.9
    return predictor


@PRIVACY
def test_an_open_bound_stays_open_and_changes_no_other_row(privacy):
    outputs = np.column_stack([GUESSES - 1, GUESSES + 1])
    outputs[:20, 0], outputs[10:30, 1] = -np.inf, np.inf
    predictor = checked_predictor(fc.Study(score="cqr", **privacy), outputs, TIMES)
    ends = predictor.predict_interval(outputs)
    assert np.array_equal(ends[np.isinf(outputs)], outputs[np.isinf(outputs)])
    assert np.abs(ends[np.isfinite(outputs)]).max() < 50
    assert np.array_equal(ends[30:], predictor.predict_interval(outputs[30:]))


@PRIVACY
@pytest.mark.parametrize("score", ["absolute", "ratio"])
def test_an_event_predicted_never_to_happen_is_at_the_horizon(privacy, score):
    study = fc.Study(score=score, horizon=15, **privacy)
    predictor = checked_predictor(study, np.where(GUESSES > 18, np.inf, GUESSES), TIMES)
    assert predictor.predict_interval([np.inf]).tolist() == [[15, 15]]


def test_a_class_with_a_logit_of_minus_infinity_has_probability_zero():
    study = fc.Study(score="lac", classes=[0, 1, 2], outputs="logits", private=False)
    logits = np.column_stack([GUESSES - 10, 10 - GUESSES, np.full(400, -np.inf)])
    predictor = checked_predictor(study, logits, (TIMES < 10).astype(int))
    assert not predictor.predict_set(logits)[:, 2].any()


@pytest.mark.parametrize(
    ("keys", "row"),
    [
        ({"score": "absolute"}, [np.inf]),
        ({"score": "absolute", "horizon": 15}, [-np.inf]),
        ({"score": "normalized", "horizon": 15}, [1, np.inf]),
        ({"score": "cqr"}, [np.inf, np.inf]),
    ],
)
def test_an_infinite_output_that_makes_no_sense_is_refused(keys, row):
    with pytest.raises(fc.InputError, match="infinite"):
        fc.release(fc.Study(**keys, private=False), [row] * 400, TIMES, site="a")

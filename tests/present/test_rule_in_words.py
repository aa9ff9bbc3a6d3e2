"""The rule as it is shown holds the predictor's regions, and is hardly wider."""

import re

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import fedcredal as fc
from fedcredal.present.rule_in_words import down, rule_in_words, up
from fedcredal.server.rule import Rule
from fedcredal.study.tasks.task import Cut

FINITE = st.floats(allow_nan=False, allow_infinity=False)


def shown(threshold, **keys):
    study = fc.Study(private=False, **keys)
    rule = Rule(study, np.full(len(study.strata), threshold))
    return rule, rule_in_words(rule)


@given(FINITE, st.none() | FINITE)
def test_rounding_errs_on_its_side_and_is_short(number, scale):
    assert float(down(number, scale)) <= number <= float(up(number, scale))
    assert len(re.sub(r"e.*|\D", "", up(number, scale)).strip("0")) <= 9
    if abs(number) < 1e300:
        assert float(up(number)) - float(down(number)) <= 1.01e-3 * abs(number) + 1e-320


@given(st.floats(1e-9, 1 - 1e-9), st.sampled_from(["alert", "tags", "masks"]))
def test_a_cut_off_as_shown_includes_every_risk_that_the_predictor_does(threshold, kind):
    alert = {"score": "nll", "per_class": {"a": 0.1}, "classes": ["a", "b"]}
    keys = {"alert": alert, "tags": {"score": "recall", "classes": ["a", "b"]}}
    rule, words = shown(threshold, **keys.get(kind, {"score": "recall"}))
    cutoff = float(words.rows[0][-1])
    risks = np.array([np.nextafter(cutoff, 0), min(cutoff * 1.002, 1)])
    sets = rule.task.regions(np.column_stack([risks, 1 - risks]), Cut(rule.thresholds))
    assert sets[:, 0].tolist() == [False, True]


def test_a_ball_as_shown_holds_the_predictors():
    study = fc.Study(score="prototype", features=["x", "y"], radius=9, private=False)
    for seed in range(20):
        points = np.random.default_rng(seed).normal(1, 0.5, (200, 2))
        predictor = fc.aggregate(study, [release := fc.release(study, points, site="a")])
        [[_, radius, centre]] = rule_in_words(predictor.rule()).rows
        moved = np.linalg.norm(np.array(centre.split(", "), dtype=float) - release.body.centre)
        assert predictor.threshold() + moved <= float(radius) <= 1.01 * predictor.threshold()

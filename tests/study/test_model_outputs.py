import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

import fedcredal as fc

FEATURES = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 2)), columns=["age", "dose"])
LABELS = np.where(FEATURES["age"] > 0, "flu", "cold")


def study(**keys):
    return fc.Study(private=False, **keys)


def test_a_pipelines_classes_are_matched_by_name_even_if_one_is_missing():
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(FEATURES, LABELS)
    settings = study(score="lac", classes=["flu", "covid", "cold"])
    outputs = fc.model_outputs(settings, model, FEATURES)
    assert np.array_equal(outputs[:, [2, 0]], model.predict_proba(FEATURES))
    assert not outputs[:, 1].any()
    predictor = fc.aggregate(settings, [fc.release(settings, outputs, LABELS, site="a")])
    assert fc.audit(predictor, outputs, LABELS).overall.coverage >= 0.9


def test_numbered_classes_are_names_and_not_positions():
    model = LogisticRegression().fit(FEATURES, (LABELS == "flu") + 1.0)
    outputs = fc.model_outputs(study(score="lac", classes=[2, 1]), model, FEATURES)
    assert np.array_equal(outputs[:, ::-1], model.predict_proba(FEATURES))


def test_regressors_come_singly_or_in_pairs():
    low, high = (LinearRegression().fit(FEATURES, FEATURES["age"] + shift) for shift in (-1, 1))
    ends = FEATURES[["age"]].to_numpy() + np.array([-1, 1])
    np.testing.assert_allclose(fc.model_outputs(study(score="cqr"), (low, high), FEATURES), ends)
    np.testing.assert_allclose(
        fc.model_outputs(study(score="absolute"), low, FEATURES), ends[:, :1]
    )
    with pytest.raises(fc.InputError, match="lower, upper"):
        fc.model_outputs(study(score="cqr"), low, FEATURES)


@pytest.mark.parametrize(
    ("keys", "model", "cause"),
    [
        ({"classes": ["flu", "none"]}, LogisticRegression().fit(FEATURES, LABELS), "'cold'"),
        ({"classes": ["flu", "cold"]}, LogisticRegression(), "fit"),
        ({"classes": ["flu", "cold"]}, LinearSVC().fit(FEATURES, LABELS), "predict_proba"),
        (
            {"score": "absolute"},
            LogisticRegression().fit(FEATURES, LABELS),
            "regressor",
        ),
    ],
)
def test_a_model_that_does_not_suit_the_study_is_refused(keys, model, cause):
    with pytest.raises(fc.InputError, match=cause):
        fc.model_outputs(study(**{"score": "lac"} | keys), model, FEATURES)

"""Without privacy, one site gives plain split conformal prediction."""

import numpy as np
import pytest
from mapie.classification import SplitConformalClassifier
from mapie.regression import SplitConformalRegressor
from sklearn.datasets import load_diabetes, load_digits
from sklearn.linear_model import LinearRegression, LogisticRegression

import fedcredal as fc


def exact(outputs, labels, **keys):
    study = fc.Study(private=False, **keys)
    return fc.aggregate(study, [fc.release(study, outputs, labels, site="a")])


@pytest.mark.parametrize(("rows", "alpha"), [(600, 0.1), (333, 0.05), (250, 0.2)])
def test_lac_sets_are_mapies_plus_the_top_class(rows, alpha):
    x, y = load_digits(return_X_y=True)
    x = x[:, 20:36] / 16
    model, held, new = LogisticRegression().fit(x[:300], y[:300]), slice(300, 300 + rows), x[1000:]
    mapie = SplitConformalClassifier(model, confidence_level=1 - alpha, prefit=True)
    expected = mapie.conformalize(x[held], y[held]).predict_set(new)[1][:, :, 0]
    expected[np.arange(len(new)), model.predict(new)] = True
    predictor = exact(
        model.predict_proba(x[held]), y[held], score="lac", classes=range(10), alpha=alpha
    )
    assert (predictor.predict_set(model.predict_proba(new)) == expected).all()


@pytest.mark.parametrize(("rows", "alpha"), [(200, 0.1), (133, 0.05), (50, 0.2)])
def test_intervals_are_mapies(rows, alpha):
    x, y = load_diabetes(return_X_y=True)
    model, held, new = LinearRegression().fit(x[:100], y[:100]), slice(100, 100 + rows), x[300:]
    mapie = SplitConformalRegressor(model, confidence_level=1 - alpha, prefit=True)
    expected = mapie.conformalize(x[held], y[held]).predict_interval(new)[1][:, :, 0]
    predictor = exact(model.predict(x[held]), y[held], score="absolute", alpha=alpha)
    assert predictor.predict_interval(model.predict(new)) == pytest.approx(expected, rel=1e-13)

"""Inputs that commonly catch conformal libraries out, through the Python API."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest

import fedcredal as fc

GENERATOR = np.random.default_rng(0)
PROBA = GENERATOR.dirichlet([1, 1, 1], 1000)
LABELS = (PROBA.cumsum(axis=1) < GENERATOR.random((1000, 1))).sum(axis=1)
NAMES = ["flu", "cold", "covid"]


def exact(outputs, labels, **keys):
    study = fc.Study(**{"score": "lac", "private": False} | keys)
    return fc.aggregate(study, [fc.release(study, outputs, labels, site="a")])


def threshold(rows, alpha):
    predictor = exact([0] * rows, list(range(1, rows + 1)), score="absolute", alpha=alpha)
    return predictor.predict_interval([0])[0, 1]


@pytest.mark.parametrize(
    ("rows", "alpha", "expected"), [(9, 0.1, 9), (10, 0.1, 10), (19, 0.1, 18), (149, 0.18, 123)]
)
def test_ranks_are_exact(rows, alpha, expected):
    assert threshold(rows, alpha) == expected


def test_eight_rows_give_an_unbounded_region_and_say_that_nine_are_needed():
    with pytest.warns(fc.FedcredalWarning) as caught:
        assert threshold(8, 0.1) == np.inf
    assert "9 rows" in str(caught[0].message)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, dict])
@pytest.mark.parametrize("classes", [[1, 2, 3], [2, 0, 1], NAMES])
def test_names_and_column_order_do_not_change_the_sets(frame, classes):
    expected = exact(PROBA, LABELS, classes=[0, 1, 2]).predict_set(PROBA)
    shuffled = frame({str(classes[k]): PROBA[:, k] for k in (2, 0, 1)} | {"age": LABELS})
    labels = [classes[k] for k in LABELS]
    for given in (labels, np.array(labels), pd.Series(labels), pl.Series(labels)):
        assert (exact(shuffled, given, classes=classes).predict_set(shuffled) == expected).all()
    assert (exact(PROBA.tolist(), labels, classes=classes).predict_set(PROBA) == expected).all()


def test_default_column_numbers_are_not_guessed_to_be_classes_in_another_order():
    with pytest.raises(fc.InputError, match="positions"):
        exact(pd.DataFrame(PROBA), LABELS, classes=[2, 0, 1])
    labels = pd.Series(LABELS, index=np.arange(1000)[::-1] * 3)
    expected = exact(PROBA, LABELS, classes=[0, 1, 2]).threshold()
    assert exact(pd.DataFrame(PROBA), labels, classes=[0, 1, 2]).threshold() == expected


def test_whole_floats_booleans_and_categories_name_their_classes():
    two = np.column_stack([PROBA[:, 0], 1 - PROBA[:, 0]])
    truth = LABELS > 0
    expected = exact(two, truth.astype(int), classes=[0, 1]).threshold()
    assert exact(two, truth.astype(float), classes=[0, 1]).threshold() == expected
    assert exact(two, truth, classes=[False, True]).threshold() == expected
    assert exact(two, pd.Categorical(truth.astype(int)), classes=["0", "1"]).threshold() == expected


def test_a_class_that_a_site_never_saw_shifts_no_column():
    seen = LABELS != 1
    scores = np.sort(1 - PROBA[seen, LABELS[seen]])
    predictor = exact(PROBA[seen], np.array(NAMES)[LABELS[seen]], classes=NAMES)
    assert predictor.threshold() == scores[-((len(scores) + 1) // 10)]


@pytest.mark.parametrize("score", ["lac", "aps", "raps"])
def test_a_certain_and_correct_model_gives_its_one_class(score):
    predictor = exact([[1, 0, 0]] * 100, [0] * 100, classes=[0, 1, 2], score=score)
    assert predictor.predict_set([[1, 0, 0]]).tolist() == [[True, False, False]]


@pytest.mark.parametrize(
    "outputs",
    [
        np.full((1000, 10), 0.1, dtype=np.float32),
        GENERATOR.dirichlet(np.ones(10), 1000).round(2).astype(np.float32),
    ],
)
def test_float32_and_rounded_probabilities_give_the_sets_of_their_float64_cast(outputs):
    sets = [
        exact(given[:9], LABELS[:9], classes=range(10)).predict_set(given)
        for given in (outputs, outputs.astype(float))
    ]
    assert (sets[0] == sets[1]).all()


def spoiled(values, value):
    values = np.array(values, dtype=object if value is None or isinstance(value, str) else float)
    values[7] = value
    return values


@pytest.mark.parametrize(
    ("outputs", "labels", "message"),
    [
        (PROBA, spoiled(LABELS, "measles"), "row 7.*'measles'"),
        (PROBA, spoiled(LABELS, 3).astype(int), "row 7.*3"),
        (PROBA, spoiled(LABELS, np.nan), "row 7.*missing"),
        (PROBA, spoiled(LABELS, None), "row 7.*missing"),
        (PROBA, pd.Series(spoiled(LABELS, None), dtype="Int64"), "row 7.*missing"),
        (PROBA, spoiled(LABELS, np.inf), "row 7.*inf"),
        (spoiled(PROBA, np.nan), LABELS, "row 7.*NaN"),
        (spoiled(PROBA, np.inf), LABELS, "row 7.*infinite"),
        (spoiled(PROBA, "n/a"), LABELS, "row 7.*'n/a'"),
        (np.ma.masked_invalid(spoiled(PROBA, np.nan)), LABELS, "row 7.*missing"),
        (np.log(PROBA), LABELS, "logits"),
        (PROBA * 7, LABELS, "logits"),
        (PROBA * 100, LABELS, "percentages"),
        (PROBA[:, :2], LABELS, r"shape \(rows, 3"),
        (PROBA, LABELS[1:], "999"),
        (pd.DataFrame(PROBA, columns=NAMES), LABELS, "no column named .0."),
        (pd.DataFrame(PROBA).sort_values(0), pd.Series(LABELS), "order"),
        ([], [], "no rows"),
    ],
)
def test_bad_rows_are_named_and_never_dropped(outputs, labels, message):
    with pytest.raises(fc.InputError, match=message):
        fc.release(fc.Study(score="lac", classes=[0, 1, 2], epsilon=1), outputs, labels, site="a")


@pytest.mark.parametrize("bad", [np.nan, np.inf, None, "high"])
def test_bad_regression_rows_are_named(bad):
    good = PROBA[:, 0]
    for outputs, labels in ((spoiled(good, bad), good), (good, spoiled(good, bad))):
        with pytest.raises(fc.InputError, match="row 7"):
            exact(outputs, labels, score="absolute")
    with pytest.raises(fc.InputError, match="row 7"):
        exact(good, good, score="absolute").predict_interval(spoiled(good, bad))


def test_a_scale_must_be_positive():
    with pytest.raises(fc.InputError, match=r"row 7.*scale"):
        exact(spoiled(PROBA[:, :2], 0), LABELS, score="normalized")


def test_crossed_quantiles_and_a_negative_correction_never_invert_an_interval():
    predictor = exact([[-10, 10]] * 100, [0] * 100, score="cqr")
    assert predictor.threshold() == -10
    intervals = predictor.predict_interval([[0, 2], [5, 1], [0, 40]])
    assert intervals.tolist() == [[1, 1], [3, 3], [10, 30]]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        *[({"epsilon": value}, "epsilon") for value in (np.nan, np.inf, 0, -1, None, True)],
        *[({"alpha": value}, "alpha") for value in (0, 1, 90, np.nan)],
        ({"delta": 0}, "delta"),
        ({"delta": 1}, "delta"),
        ({"epsilonn": 1}, "epsilonn"),
        ({"score": "lacc"}, "score"),
        ({"score": "lac"}, "classes"),
        ({"score": "lac", "classes": [1, "1"]}, "twice"),
        ({"score": "lac", "classes": {"a", "b"}}, "not a set"),
        ({"sites": ["a", "a"]}, "twice"),
        ({"name": "a\x1b[2J"}, "printable"),
    ],
)
def test_impossible_studies_are_refused_with_the_reason(keys, message):
    with pytest.raises(fc.InputError, match=message):
        fc.Study(**{"score": "absolute", "epsilon": 1} | keys)


def test_releases_draw_independent_noise_whatever_numpy_was_seeded_with():
    """Two releases agree with probability below 0.001, so five all agree below 1e-12."""
    study, bodies = fc.Study(score="lac", classes=[0, 1, 2], epsilon=1), set()
    for _ in range(5):
        np.random.seed(0)  # noqa: NPY002
        bodies.add(fc.release(study, PROBA, LABELS, site="a").body)
    assert len(bodies) > 1


@pytest.mark.parametrize("last", [0.0, 1e-300, 1e308, -1e308])
def test_whether_and_how_a_release_fails_depends_on_the_row_count_alone(last):
    study = fc.Study(score="absolute", epsilon=1)

    def attempt(rows, value):
        return fc.release(study, [0] * (rows - 1) + [-value], [1] * (rows - 1) + [value], site="a")

    assert attempt(1000, last).rows == 1000
    messages = set()
    for value in (last, 1.0):
        with pytest.raises(fc.TooFewRowsError) as caught:
            attempt(100, value)
        messages.add(str(caught.value))
    assert len(messages) == 1


def test_fifty_thousand_rows_need_no_rows_by_rows_array():
    outputs, labels = np.tile(PROBA, (50, 1)), np.tile(LABELS, 50)
    exact(PROBA, LABELS, classes=[0, 1, 2])  # Imports are not part of the measurement.
    tracemalloc.start()
    predictor = exact(outputs, labels, classes=[0, 1, 2])
    assert predictor.contour(outputs).shape == predictor.predict_set(outputs).shape == (50_000, 3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

import fedcredal as fc
from fedcredal.site.frames import checked_rows
from fedcredal.study.tasks.task import Cut

TIMES = st.floats(0.01, 60)


def predictor_of(study, *rows, **options):
    return fc.aggregate(study, [fc.release(study, *rows, site="a", **options)])


@given(
    TIMES,
    TIMES,
    st.floats(0, 60),
    st.sampled_from(["absolute", "ratio", "cqr"]),
    st.sampled_from([None, "upper", "lower"]),
)
def test_a_censored_rows_own_interval_holds_every_time_that_it_may_have(
    prediction, time, longer, score, side
):
    study = fc.Study(score=score, horizon=30, side=side, private=False)
    outputs = [[prediction, prediction + 3]] if score == "cqr" else [prediction]
    for censored, true in ((True, time + longer), (False, time)):
        rows = checked_rows(study, outputs, [time], censored=[censored])
        [[low, high]] = study.task.regions(rows.outputs, Cut(rows.sample(study).values))
        assert 0 <= low <= min(true, 30) <= high <= 30


def test_following_everyone_to_the_horizon_loses_nothing():
    generator, study = (
        np.random.default_rng(0),
        fc.Study(score="absolute", horizon=30, private=False),
    )
    predictions = generator.uniform(5, 25, 500)
    times = predictions * generator.lognormal(0, 0.6, 500)
    cut = predictor_of(study, predictions, np.minimum(times, 32), censored=times > 32)
    assert cut.threshold() == predictor_of(study, predictions, times).threshold()


@pytest.mark.filterwarnings("ignore::fedcredal.FedcredalWarning")
def test_a_censored_column_is_never_ignored():
    frame = pl.DataFrame({"prediction": np.arange(100.0), "censored": np.arange(100) < 8})
    study = fc.Study(score="absolute", private=False)
    for keys in ({}, {"censored": frame["censored"]}):
        with pytest.raises(fc.InputError, match="horizon"):
            fc.release(study, frame["prediction"] if keys else frame, range(100), site="a", **keys)
    release = fc.release(study.replace(horizon=200), frame, range(100), site="a")
    assert release.contours()[0].threshold(0.05) > 190


@given(
    st.floats(1e-100, 1e100), st.floats(1e-100, 1e100), st.sampled_from([None, "upper", "lower"])
)
def test_a_label_is_in_the_ratio_interval_of_its_own_score(prediction, label, side):
    score, outputs = (
        fc.Study(score="ratio", side=side, private=False).scoring,
        np.array([[prediction]]),
    )
    for own in (label, prediction * (1 + 1e-13)):
        [[low, high]] = score.region(outputs, score.calibration(outputs, np.array([own])))
        assert 0 <= low <= own <= high


@pytest.mark.parametrize(("prediction", "label"), [(0, 1), (1, 0), (-1, -2)])
def test_a_ratio_needs_positive_numbers(prediction, label):
    with pytest.raises(fc.InputError, match="positive"):
        fc.release(fc.Study(score="ratio", private=False), [prediction], [label], site="a")


def test_targets_are_covered_jointly_in_units_of_their_scales():
    study = fc.Study(score="absolute", targets={"tue": 2, "mon": 1}, private=False)
    labels = np.random.default_rng(0).normal(size=(99, 2)) * [2, 1]
    predictor = predictor_of(study, 0 * labels, labels)
    ends, reach = predictor.predict_interval(0 * labels), np.sort(abs(labels / [2, 1]).max(1))[89]
    assert ends[0] == pytest.approx(reach * np.array([[-2, 2], [-1, 1]]))
    assert fc.audit(predictor, 0 * labels, labels).overall.coverage == pytest.approx(90 / 99)
    assert (predictor.contour([[0, 0]], labels) > 0.1).sum() == 90
    frames = [pl.DataFrame({"mon": own[:, 1], "tue": own[:, 0]}) for own in (0 * labels, labels)]
    assert predictor_of(study, *frames).threshold() == predictor.threshold()
    assert study.replace(targets={"mon": 1, "tue": 2}).fingerprint != study.fingerprint


@pytest.mark.parametrize("score", ["lac", "aps", "nll"])
def test_logits_give_what_their_probabilities_give(score):
    generator = np.random.default_rng(0)
    logits, labels = 3 * generator.normal(size=(200, 4)), generator.integers(4, size=200)
    study = fc.Study(score=score, classes=range(4), private=False)
    plain = predictor_of(study, softmax(logits, axis=1), labels)
    raw = predictor_of(study.replace(outputs="logits"), logits + 1000, labels)
    assert raw.threshold() == pytest.approx(plain.threshold())
    assert (raw.predict_set(-logits) == plain.predict_set(softmax(-logits, axis=1))).all()
    with pytest.raises(fc.InputError, match="probabilities"):
        raw.predict_set(softmax(logits, axis=1))


@pytest.mark.parametrize(
    ("loss", "cause"),
    [
        (lambda o, y, t: 1.0 * (y < t), "never rises"),
        (lambda o, y, t: 2.0 * (y > t), "from 0 to 1"),
        (lambda o, y, t: 1.0 * (y - y.mean() > t), "its own row alone"),
        (lambda o, y, t: 0.5 + 0 * t, "no threshold"),
        (lambda o, y, t: 0.0, "one number a row"),
    ],
)
def test_a_loss_that_the_proof_does_not_cover_is_refused(loss, cause):
    with pytest.raises(fc.InputError, match=cause):
        fc.release(
            fc.Study(score="loss:x", private=False), range(99), range(99), site="a", scorer=loss
        )


@pytest.mark.parametrize("side", [None, "upper", "lower"])
def test_a_ratio_covers_the_row_that_set_its_threshold_at_any_size(side):
    score = fc.Study(score="ratio", side=side, private=False).scoring
    sizes = [5e-324, 1e-300, 1e-20, 3.0, 1e20, 1e300]
    outputs, labels = np.repeat(sizes, 6)[:, None], np.tile(sizes, 6)
    low, high = score.region(outputs, score.calibration(outputs, labels)).T
    assert ((low <= labels) & (labels <= high)).all()


def test_a_loss_with_no_function_asks_for_one():
    with pytest.raises(fc.InputError, match="scorer"):
        fc.release(fc.Study(score="loss:gap", private=False), [1.0] * 50, [1.0] * 50, site="a")

import numpy as np
import pytest

import fedcredal as fc
from fedcredal.privacy.noise import OpenDPNoise

STUDY = fc.Study(score="absolute", epsilon=1)
OLD, NEW = np.random.default_rng(0).normal(size=(2, 2, 1000))


@pytest.fixture
def predictor():
    return fc.aggregate(STUDY, [fc.release(STUDY, *OLD, site="a", ledger=fc.Ledger(), cohort="Q1")])


def recheck(predictor, rows, cohort, epsilon=0.5):
    return fc.recheck(
        predictor, *rows, site="a", epsilon=epsilon, ledger=fc.Ledger(budget=3), cohort=cohort
    )


@pytest.mark.parametrize(
    ("rows", "cohort"), [(OLD, "Q1"), (OLD, "Q2"), (OLD[:, :300], "Q2"), (NEW, "Q1"), (NEW, None)]
)
def test_it_never_runs_on_rows_that_may_have_calibrated(predictor, rows, cohort):
    with pytest.raises(fc.BudgetError):
        recheck(predictor, rows, cohort)
    assert len(fc.Ledger().entries()) == 1


def test_it_is_paid_for_once_by_its_own_cohort(predictor):
    assert recheck(predictor, NEW, "Q2") == recheck(predictor, NEW, "Q2", epsilon=2)
    assert [(e.kind, e.cohort, e.epsilon) for e in fc.Ledger().entries()][1:] == [
        ("recheck", "Q2", 0.5)
    ]


def test_the_count_of_misses_gets_noise_at_the_stated_epsilon(predictor, monkeypatch):
    monkeypatch.setattr(OpenDPNoise, "laplace", lambda _, rate, size: np.array([round(1e4 * rate)]))
    missed = (np.abs(NEW[1] - NEW[0]) > predictor.threshold()).sum()
    assert recheck(predictor, NEW, "Q2").missed == (missed + 5000,)


def test_one_that_noise_would_drown_is_refused(predictor):
    with pytest.raises(fc.TooFewRowsError):
        recheck(predictor, NEW[:, :40], "Q2", epsilon=0.01)


def test_a_stored_one_is_sent_again_after_its_rows_have_calibrated(predictor):
    first = recheck(predictor, NEW, "Q2")
    fc.release(STUDY, *NEW, site="a", ledger=fc.Ledger(budget=3), cohort="Q2")
    assert recheck(predictor, NEW, "Q2") == first


def test_one_that_is_refused_starts_no_ledger():
    predictor = fc.aggregate(STUDY, [fc.release(STUDY, *OLD, site="a")])
    with pytest.raises(fc.BudgetError):
        recheck(predictor, NEW, "Q2", epsilon=4)
    assert not fc.Ledger().path.exists()

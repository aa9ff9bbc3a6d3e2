"""A survey and the calibration after it use disjoint rows, and cost one epsilon together."""

import numpy as np
import pytest

import fedcredal as fc
from fedcredal.shaping import surveying
from fedcredal.site import releasing
from fedcredal.site.spending import most_paid

STUDY = fc.Study(score="absolute", epsilon=1, prediction_range=(0, 10))
X = np.random.default_rng(0).uniform(1, 10, 3000)
Y = X * np.random.default_rng(1).lognormal(0, 0.5, 3000)


def survey(study=STUDY, rows=(X, Y), ledger=None, **keys):
    return fc.survey(study, *rows, site="a", ledger=ledger or fc.Ledger(), **keys)


def spent():
    return most_paid(fc.Ledger().entries()).epsilon


@pytest.fixture
def seen(monkeypatch):
    """The absolute errors of the rows that each step was given."""
    seen, survey_step, site_step = {}, surveying.survey_step, releasing.site_step

    def surveyed(study, rows, *rest):
        seen["survey"] = set(np.abs(rows.labels - rows.outputs[:, 0]))
        return survey_step(study, rows, *rest)

    def calibrated(study, sample, *rest):
        seen["release"] = sample.values
        return site_step(study, sample, *rest)

    monkeypatch.setattr(surveying, "survey_step", surveyed)
    monkeypatch.setattr(releasing, "site_step", calibrated)
    return seen


@pytest.mark.parametrize("people", [None, np.arange(3000) // 2])
def test_no_surveyed_row_or_person_calibrates_whatever_the_order_of_the_rows(seen, people):
    study, errors = STUDY.replace(unit="row" if people is None else "person"), np.arange(3000.0)
    survey(study, (0 * X, errors), person=people)
    fc.release(
        study,
        0 * X,
        errors[::-1],
        site="a",
        ledger=fc.Ledger(),
        person=None if people is None else people[::-1],
    )
    assert (len(seen["survey"]), len(seen["release"])) == (900, 2100)
    assert seen["survey"] | set(seen["release"]) == set(errors)
    assert people is None or len({error // 2 for error in seen["survey"]}) == 450
    assert spent() == 1


def test_a_changed_table_is_refused_in_both_rounds():
    shaped, changed = fc.refine(STUDY, [survey()]), (X, np.append(Y[1:], 5))
    with pytest.raises(fc.BudgetError, match="table has changed"):
        fc.release(shaped, *changed, site="a", ledger=fc.Ledger(budget=9))
    with pytest.raises(fc.BudgetError, match="table has changed"):
        survey(rows=changed)
    assert len(fc.Ledger().entries()) == 1


@pytest.mark.parametrize("other_ledger", [False, True])
def test_a_surveyed_site_cannot_release_without_the_ledger_of_its_survey(tmp_path, other_ledger):
    shaped, ledger = (
        fc.refine(STUDY, [survey()]),
        fc.Ledger(tmp_path / "new") if other_ledger else None,
    )
    with pytest.raises(fc.BudgetError, match="must not calibrate"):
        fc.release(shaped, X, Y, site="a", ledger=ledger)


def test_asking_again_gives_the_same_survey_and_another_one_is_paid_by_the_same_rows(seen):
    first, rows = survey(), seen.pop("survey")
    assert survey() == first
    assert not seen
    other = STUDY.replace(prediction_range=(0, 20))
    with pytest.raises(fc.BudgetError):
        survey(other)
    survey(other, ledger=fc.Ledger(budget=2))
    assert (seen["survey"], spent()) == (rows, 2)


def test_rows_that_have_calibrated_pay_again_for_a_survey():
    fc.release(STUDY, X, Y, site="a", ledger=fc.Ledger())
    with pytest.raises(fc.BudgetError, match="at least 2"):
        survey()


def test_a_small_site_skips_the_survey_at_no_cost_and_calibrates_on_all_its_rows():
    small = survey(rows=(X[:600], Y[:600]))
    assert (small.counts, fc.Ledger().path.exists()) == (None, False)
    shaped = fc.refine(STUDY, [small])
    assert fc.release(shaped, X[:600], Y[:600], site="a", ledger=fc.Ledger()).rows == 600


def test_a_survey_is_the_private_histogram_of_its_cells(monkeypatch):
    asked = []

    def laplace(_, rate, size):
        asked.append(rate)
        return np.full(size, 1000)

    monkeypatch.setattr(surveying.OpenDPNoise, "laplace", laplace)
    counts = np.array(survey().counts) - 1000
    assert (counts.min(), counts.sum()) == (0, 900)
    assert asked == [pytest.approx(0.5)]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"prediction_range": None}, "needs `prediction_range`"),
        ({"score": "cqr", "prediction_range": None}, "only the score"),
    ],
)
def test_a_study_with_no_shape_to_learn_is_refused(keys, cause):
    study = STUDY.replace(**keys)
    with pytest.raises(fc.InputError, match=cause):
        survey(study, (np.tile(X[:, None], len(study.scoring.columns)), Y))

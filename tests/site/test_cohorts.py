import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fedcredal as fc
from fedcredal.site.table_keys import shared_rows

STUDY = fc.Study(score="absolute", epsilon=1)


def rows(seed, count=1000):
    return np.random.default_rng(seed).normal(size=(2, count))


def release(data, cohort, study=STUDY, budget=None, **keys):
    return fc.release(
        study, *data, site="a", cohort=cohort, ledger=fc.Ledger(budget=budget), **keys
    )


def test_each_cohort_has_the_default_allowance_and_its_own_answer():
    first, second = release(rows(0), "Q1"), release(rows(1), "Q2")
    assert (first.cohort, second.cohort) == ("Q1", "Q2")
    assert release(rows(1), "q2") == second
    with pytest.raises(fc.BudgetError, match="in cohort 'Q2'"):
        release(rows(1), "Q2", STUDY.replace(name="more"))
    assert [cost.epsilon for cost in fc.Ledger().totals("a").cohorts.values()] == [1, 1]


@pytest.mark.parametrize("first", [None, "Q1"])
@pytest.mark.parametrize("score", ["absolute", "cqr"])
@pytest.mark.parametrize("old", [1000, 500, 50])
def test_a_new_cohort_that_repeats_earlier_rows_is_refused(first, score, old):
    def outputs(data):
        return data if score == "absolute" else (np.column_stack([data[0], data[0] + 1]), data[1])

    release(outputs(rows(0)), first, STUDY.replace(score=score))
    mixed = np.hstack([rows(0)[:, :old], rows(1, 1000 - old)])[:, ::-1]
    with pytest.raises(fc.BudgetError, match="not a new cohort"):
        release(outputs(mixed), "Q2", STUDY.replace(score=score, alpha=0.2))


def paid():
    return {float(cost.epsilon): n for cost, n in fc.Ledger().totals("a").people.items()}


PEOPLE = STUDY.replace(unit="person", guarantee="coverage")


@pytest.mark.parametrize("spelled", ["{:06d}", "{}"])
def test_a_returning_person_pays_the_sum_and_the_advised_budget_allows_it(spelled):
    release(rows(0), "Q1", PEOPLE, person=[f"{k:06d}" for k in range(1000)])
    later = [spelled.format(k) for k in range(999, 1999)]
    with pytest.raises(fc.BudgetError, match=r"\(1 would pay too much.*at least 2$") as refusal:
        release(rows(1), "Q2", PEOPLE, person=later)
    release(rows(1), "Q2", PEOPLE, refusal.value.needed, person=later)
    assert paid() == {1: 1998, 2: 1}
    assert b"000999" not in fc.Ledger().path.read_bytes()


def test_a_cumulative_export_of_identified_people_pays_the_sum_whatever_it_holds():
    coarse = rows(0, 3000).round(1)
    for k in (1, 2, 3):
        release(coarse[:, : 1000 * k], f"Q{k}", PEOPLE, 3, person=range(1000 * k))
    assert paid() == {1: 1000, 2: 1000, 3: 1000}


def test_new_pseudonyms_get_no_new_budget():
    release(rows(0), "Q1", PEOPLE, person=range(1000))
    with pytest.raises(fc.BudgetError, match="not a new cohort"):
        release(rows(0), "Q2", PEOPLE, person=range(1000, 2000))
    with pytest.raises(fc.BudgetError, match="at least 2"):
        release(rows(1), "Q1", PEOPLE.replace(name="more"), person=range(1000, 2000))


def test_with_no_identifiers_the_first_figure_is_the_sum_over_all_cohorts():
    for k in (1, 2):
        release(rows(0, 2000)[:, : 1000 * k].round(), f"Q{k}")
    totals = fc.Ledger().totals("a")
    assert (totals.most.epsilon, totals.on_operators_word.epsilon) == (2, 1)
    first, second = totals.lines()
    assert ("epsilon = 2" in first, "epsilon = 1" in second) == (True, True)


def test_a_few_coarse_rows_may_equal_those_of_another_cohort_or_site():
    sites = {"a": 3, "b": 3, "large": 9000}
    study = STUDY.replace(guarantee="pooled", sites=sites, threshold_range=(1, 3))
    for site, cohort in (("a", "Q1"), ("a", "Q2"), ("b", "Q2")):
        fc.release(study, [0, 0, 1], [0, 1, 1], site=site, cohort=cohort, ledger=fc.Ledger())
    assert len(fc.Ledger().entries()) == 3


def test_two_years_of_quarterly_rechecks_on_a_panel_stay_within_each_persons_budget():
    generator, truth = np.random.default_rng(0), np.zeros(3000)
    ledger, first = fc.Ledger(budget=3), np.arange(1000)
    predictor = fc.aggregate(PEOPLE, [release(rows(0), "Q0", PEOPLE, person=first)])
    truth[first] = 1
    for quarter in range(1, 9):
        seen = np.append(0, generator.choice(np.arange(1, 3000), 999, replace=False))
        keys = {"site": "a", "ledger": ledger, "cohort": f"Q{quarter}", "person": seen}
        fc.recheck(predictor, *rows(quarter), epsilon=0.25, **keys)
        truth[seen] += 0.25
    assert paid() == dict(zip(*np.unique(truth[truth > 0], return_counts=True), strict=True))
    with pytest.raises(fc.BudgetError, match=r"at least 3\.25"):
        fc.recheck(predictor, *rows(9), epsilon=0.25, **keys | {"cohort": "Q9"})
    without = {"cohort": "Q9", "person": seen[1:]}
    assert fc.recheck(predictor, *rows(9, 999), epsilon=0.25, **keys | without).rows == 999


@given(st.integers(0, 999), st.sampled_from([3, 30, 1000, 30_000]), st.sampled_from([50, 5000]))
def test_different_people_with_equal_rows_are_not_taken_for_repeats(seed, values, size):
    """Each example has a false-alarm rate of 1e-6."""
    keys = np.random.default_rng(seed).integers(values, size=1000 + size).astype(np.uint64)
    assert shared_rows(np.sort(keys[:1000]), np.sort(keys[1000:])) == 0


def test_an_audit_notices_some_calibration_rows_among_new_ones():
    predictor = fc.aggregate(STUDY, [release(rows(0), None)])
    mixed = np.hstack([rows(0)[:, :100], rows(1, 400)])
    assert "about 20% of the same rows" in fc.audit(predictor, *mixed, ledger=fc.Ledger()).notes[0]
    assert not fc.audit(predictor, *rows(1, 400), ledger=fc.Ledger()).calibration_rows

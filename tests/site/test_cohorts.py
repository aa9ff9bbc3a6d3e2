import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fedcredal as fc
from fedcredal.site.digests import shared_rows
from fedcredal.site.spending import by_cohort

STUDY = fc.Study(score="absolute", epsilon=1)


def rows(seed, count=1000):
    return np.random.default_rng(seed).normal(size=(2, count))


def release(data, cohort, study=STUDY, **keys):
    return fc.release(study, *data, site="a", cohort=cohort, ledger=fc.Ledger(), **keys)


def test_each_cohort_has_the_default_allowance_and_its_own_answer():
    first, second = release(rows(0), "Q1"), release(rows(1), "Q2")
    assert (first.cohort, second.cohort) == ("Q1", "Q2")
    assert release(rows(1), "q2") == second
    with pytest.raises(fc.BudgetError, match="in cohort 'Q2'"):
        release(rows(1), "Q2", STUDY.replace(name="more"))
    assert [cost.epsilon for cost in by_cohort(fc.Ledger().entries()).values()] == [1, 1]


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


def test_a_person_of_an_earlier_cohort_is_refused_whatever_their_rows_now_hold():
    study, people = STUDY.replace(unit="person"), np.array([f"p{k}" for k in range(2000)])
    release(rows(0), "Q1", study, person=people[:1000])
    with pytest.raises(fc.BudgetError, match="1 of the same people"):
        release(rows(1), "Q2", study, person=people[999:1999])
    assert release(rows(1), "Q2", study, person=people[1000:]).rows == 1000
    assert b"p999" not in fc.Ledger().path.read_bytes()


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

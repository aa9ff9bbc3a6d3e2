import numpy as np
import pytest
from scipy.stats import binom

import fedcredal as fc
from tests.assess.test_audit import exact_predictor

PREDICTOR = exact_predictor()


def found(misses, cases):
    labels = 1000 * (np.arange(cases) < misses)
    return fc.audit(PREDICTOR, np.zeros(cases), labels, outside=True).findings[0]


def chance(verdict, cases, miss_rate):
    """Exact, but for counts whose chance is below 1e-9."""
    counts = np.arange(*binom.interval(1 - 1e-9, cases, miss_rate) + np.array([0, 1]))
    given = [found(count, cases).verdict == verdict for count in counts]
    return binom.pmf(counts[given], cases, miss_rate).sum()


@pytest.mark.slow
@pytest.mark.parametrize("cases", [5, 36, 150, 1000])
def test_at_the_target_false_passes_and_false_alarms_are_as_rare_as_stated(cases):
    assert chance("met", cases, 0.1) <= 0.025
    assert chance("low", cases, 0.1) <= 0.01


@pytest.mark.parametrize(("misses", "verdict"), [(0, "met"), (1, "met"), (4, "low")])
def test_the_cases_needed_give_a_verdict_four_times_in_five(misses, verdict):
    first = found(misses, 20)
    assert (first.verdict, first.assumed) == ("unclear", pytest.approx(1 - misses / 20))
    assert chance(verdict, first.cases_needed, misses / 20) >= 0.8
    assert chance(verdict, first.cases_needed * 2 // 3, misses / 20) < 0.8


def test_a_stranger_is_refused_unless_it_says_that_it_is_outside():
    rows, marked = ([0] * 200, [0] * 200), {"site": ["Nroth"] * 200}
    with pytest.raises(fc.InputError, match=r"'Nroth'.*--outside.*outside=True"):
        fc.audit(exact_predictor(), *rows, by=marked)
    result = fc.audit(exact_predictor(), *rows, by=marked, outside=True)
    assert [own.verdict for own in result.findings] == ["met"]
    assert not any(figure.promised for figure in (result.overall, *result.groups))


@pytest.mark.filterwarnings("ignore:site .a. is covered only")
@pytest.mark.parametrize("keys", [{}, {"site": "a"}, {"by": {"site": ["a"] * 200}}])
@pytest.mark.parametrize("hits", [72, 180, 200])
def test_a_pooled_site_gets_the_verdict_that_an_outsider_would(keys, hits):
    predictor, labels = exact_predictor(guarantee="pooled"), [0] * hits + [1000] * (200 - hits)
    own = fc.audit(predictor, [0] * 200, labels, **keys)
    assert own.findings == fc.audit(predictor, [0] * 200, labels, outside=True, **keys).findings
    assert (own.failed, own.unclear, own.promised) == (hits == 72, False, False)


@pytest.mark.parametrize("guarantee", ["coverage", "pooled"])
def test_a_shortfall_that_calibration_explains_is_found_but_fails_no_member(guarantee):
    labels = [0] * 8800 + [1000] * 1200
    result = fc.audit(exact_predictor(guarantee=guarantee), [0] * 10_000, labels)
    assert [own.verdict for own in result.findings] == ["low"]
    assert (result.failed, result.unclear) == (False, False)


def test_many_rows_of_few_people_show_nothing():
    rows, person = ([0] * 500, [0] * 500), np.arange(500) % 5
    result = fc.audit(exact_predictor(unit="person"), *rows, person=person, outside=True)
    assert result.unclear
    assert (result.findings[0].cases, result.findings[0].rows_needed) == (5, 3600)


def test_a_members_calibration_rows_do_not_pass_as_an_outsiders():
    study, ledger = fc.Study(score="absolute", epsilon=1), fc.Ledger()
    rows = [0] * 900, np.arange(900)
    predictor = fc.aggregate(study, [fc.release(study, *rows, site="a", ledger=ledger)])
    result = fc.audit(predictor, *rows, outside=True, ledger=ledger)
    assert result.calibration_rows
    assert result.unclear


def test_each_group_that_the_outsider_has_gets_its_own_verdict():
    study = fc.Study(score="absolute", private=False, groups=["x", "y", "z"])
    rows, group = ([0] * 297, np.arange(297) // 3), np.resize(["x", "y", "z"], 297)
    predictor = fc.aggregate(study, [fc.release(study, *rows, site="a", group=group)])
    labels, group = [0] * 990 + [1000] * 10, ["x"] * 980 + ["z"] * 20
    result = fc.audit(predictor, [0] * 1000, labels, group=group, outside=True)
    assert [(own.stratum, own.verdict) for own in result.findings] == [("x", "met"), ("z", "low")]
    assert result.failed


@pytest.mark.parametrize(("time", "verdict"), [(1, "unclear"), (150, "low")])
def test_a_censored_row_is_missed_only_if_it_surely_is(time, verdict):
    """The intervals end at 90."""
    labels, cut_short = [5] * 700 + [time] * 300, [False] * 700 + [True] * 300
    result = fc.audit(exact_predictor(horizon=200), [0] * 1000, labels, censored=cut_short)
    assert (result.findings[0].verdict, result.failed) == (verdict, verdict == "low")
    assert result.overall.interval[0] < 0.7
    assert (result.overall.interval[1] == 1) == (verdict == "unclear")

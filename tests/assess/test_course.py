import json

import pytest

import fedcredal as fc
from fedcredal.assess import course
from fedcredal.stored.envelope import enveloped
from tests.assess.alerts import ALERT, alert, written

POOL = ("all sites",)
WELL, OTHERS = (12, 108), (940, 940)


@pytest.fixture(scope="module")
def pool():
    return alert("ab", 20_000)


@pytest.fixture(scope="module")
def lone():
    return alert("a", 40_000, ALERT.replace(guarantee="coverage"))


def quarter(predictor, cohort, *counts, **keys):
    return [written(predictor, site, cohort, *counts, **keys) for site in predictor.sites]


@pytest.mark.parametrize("study", [ALERT, fc.Study(score="absolute", epsilon=1)])
def test_all_the_tests_of_a_life_share_one_percent(study):
    total = 0.0
    for cohort in range(1, 3001):
        lengths = course.runs(cohort) + ([None, None] if study.is_alert else [])
        total += 3 * sum(course.significance(study, 3, cohort, length) for length in lengths)
    assert 0.0099 < total < 0.01


def test_a_working_alert_is_clear_and_has_its_figures(pool):
    result = fc.monitor(pool, quarter(pool, "Q1", WELL, OTHERS))
    [verdict] = result.verdicts
    assert result.short == result.unclear == result.unchecked == ()
    found = verdict.coverage, verdict.specificity[0], verdict.precision[0], verdict.flagged[0]
    assert found == pytest.approx((0.9, 0.5, 108 / 1048, 1048 / 2000))


def test_evidence_adds_up_over_cohorts_that_show_nothing_alone(pool):
    rechecks = [quarter(pool, f"Q{k}", (22, 98), OTHERS) for k in range(1, 5)]
    assert fc.monitor(pool, rechecks[0]).unclear == POOL
    assert fc.monitor(pool, [r for own in rechecks for r in own]).short == POOL


def test_a_dead_alert_is_short_however_much_evidence_there_is():
    predictor = alert([f"s{k}" for k in range(24)], 1000)
    for cases in (10, 100, 300, 10_000):
        [verdict] = fc.monitor(predictor, quarter(predictor, "Q1", (cases, 0))).verdicts
        assert verdict.short


@pytest.mark.parametrize(
    ("cases", "others"), [((0, 0), (1000, 1000)), ((0, 120), (0, 1880))], ids=["no cases", "all"]
)
def test_no_cases_or_flagging_everyone_is_unclear(pool, lone, cases, others):
    for predictor in (pool, lone):
        result = fc.monitor(predictor, quarter(predictor, "Q1", cases, others))
        assert (result.short, result.unclear) == ((), tuple(predictor.members))


def test_the_share_flagged_alone_shows_a_dead_alert_but_never_that_all_is_well(pool, lone):
    for predictor in (pool, lone):
        members = tuple(predictor.members)
        assert fc.monitor(predictor, quarter(predictor, "Q1", None, (3000, 0))).short == members
        usual = fc.monitor(predictor, quarter(predictor, "Q1", None, OTHERS))
        assert (usual.short, usual.unclear) == ((), members)


def test_a_lone_sites_usual_share_is_that_of_its_first_recheck_that_has_one(lone):
    rechecks = [
        written(lone, "a", "Q1", WELL),
        written(lone, "a", "Q2", WELL, OTHERS),
        written(lone, "a", "Q3", WELL, (1860, 20)),
    ]
    assert [v.shifted for v in fc.monitor(lone, rechecks).verdicts] == [None, None, "fallen"]


def test_an_alert_that_finds_its_few_cases_is_not_short_because_more_were_guessed(lone):
    assert not fc.monitor(lone, [written(lone, "a", "Q1", (10, 90), (49_800, 100))]).short


def test_a_stratum_that_is_rarer_than_guessed_had_fewer_rows_to_calibrate_on(lone):
    """With 2,400 cases a miss rate of 14% is beyond luck. With 240 it is not."""
    assert fc.monitor(lone, [written(lone, "a", "Q1", (840, 5160), (47_000, 47_000))]).short
    assert not fc.monitor(lone, [written(lone, "a", "Q1", (840, 5160), (497_000, 497_000))]).short


def test_cohorts_are_in_the_order_made_and_then_of_their_numbers(pool):
    days = {"Q10": 1, "Q9": 1, "Q8": 2}
    rechecks = [r for name, day in days.items() for r in quarter(pool, name, WELL, OTHERS, day=day)]
    result = fc.monitor(pool, rechecks)
    assert [verdict.cohort for verdict in result.verdicts] == ["Q9", "Q10", "Q8"]
    assert fc.monitor(pool, rechecks[::-1]) == result


def test_labels_that_come_late_change_no_earlier_verdict(pool):
    early = quarter(pool, "Q1", None, OTHERS) + quarter(pool, "Q2", WELL, OTHERS, day=2)
    late = quarter(pool, "Q1", (20, 100), OTHERS, day=3)
    before, after = (fc.monitor(pool, own).verdicts for own in (early, early + late))
    assert after[:2] == before
    assert len(after) == 3


def test_stored_rechecks_with_no_form_count_beside_new_ones(pool):
    def stored(recheck):
        content = json.loads(recheck.to_json())
        for key in ("format", "version", "checksum", "form", "others"):
            del content[key]
        return fc.Recheck.from_json(enveloped("recheck", content))

    new = [r for k in range(1, 5) for r in quarter(pool, f"Q{k}", (22, 98), OTHERS)]
    mixed = [stored(written(pool, r.site, r.cohort, (22, 98))) for r in new[:3]] + new[3:]
    found, expected = (fc.monitor(pool, own).verdicts for own in (mixed, new))
    assert [v.p_value for v in found] == pytest.approx([v.p_value for v in expected])
    assert [v.flagged is not None for v in found] == [False, False, True, True]
    assert found[-1].short


def test_a_cohort_with_no_labels_is_compared_with_an_earlier_one_that_had_them():
    predictor = alert("a", 20_000, ALERT.replace(guarantee="coverage"))
    first = written(predictor, "a", "Q1", cases=(18, 162), others=(1850, 970))
    later = [
        written(predictor, "a", "Q2", others=own, day=2) for own in ((2500, 500), (1870, 1130))
    ]
    assert [fc.monitor(predictor, [first, own]).changed for own in later] == [("a",), ()]


def test_sound_cohorts_do_not_clear_a_later_one_that_is_too_small_to_tell():
    predictor = alert("a", 20_000, ALERT.replace(guarantee="coverage"))
    sound = [written(predictor, "a", f"Q{k}", cases=(50, 550), day=k) for k in (1, 2, 3)]
    assert not fc.monitor(predictor, sound).unclear
    assert fc.monitor(predictor, [*sound, written(predictor, "a", "Q4", (8, 32), day=4)]).unclear


def test_a_change_that_has_gone_is_no_longer_reported():
    predictor = alert("a", 20_000, ALERT.replace(guarantee="coverage"))
    shares = [(1870, 1130), (1200, 1800)]
    made = [written(predictor, "a", f"Q{k}", others=own, day=k) for k, own in enumerate(shares, 1)]
    assert fc.monitor(predictor, made).changed
    made.append(written(predictor, "a", "Q3", cases=(18, 162), others=(1850, 970), day=3))
    assert not fc.monitor(predictor, made).changed

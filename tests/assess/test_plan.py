import re
import tomllib

import numpy as np
import pytest

import fedcredal as fc
from fedcredal.experiments.consortium import SeededNoise
from tests.steps import prepare, site_step


def coverages(study, rows, draws):
    """Scores are uniform, so a threshold is its own coverage."""
    generator, noise, found = np.random.default_rng(0), SeededNoise(0), []
    for _ in range(draws):
        scores = generator.random(rows)
        sample = prepare(study, np.column_stack([1 - scores, scores]), np.zeros(rows, dtype=int))
        found.append(site_step(study, sample, "a", noise).contours()[0].threshold(study.alpha))
    return np.array(found)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("guarantee", "rows"),
    [("superset", 600), ("superset", 3000), ("coverage", 400), ("pooled", 4000)],
)
def test_the_expected_coverage_is_within_half_a_point_of_what_happens(guarantee, rows):
    """The mean's standard error is at most 0.0015."""
    study = fc.Study(score="lac", classes=[0, 1], epsilon=1, guarantee=guarantee)
    expected = fc.plan(study, rows).outlooks[0].coverage
    assert np.minimum(coverages(study, rows, 200), 1).mean() == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize("keys", [{}, {"guarantee": "coverage"}, {"per_class": True}])
def test_the_least_rows_and_epsilon_are_what_release_requires(keys):
    study = fc.Study(score="lac", classes=[0, 1], epsilon=1, **keys)
    least = fc.plan(study).outlooks[0].least_rows

    def release(study, rows):
        labels = np.arange(rows) % 2
        return fc.release(study, 0.2 + 0.6 * labels, labels, site="a")

    release(study, least)
    with pytest.raises(fc.TooFewRowsError):
        release(study, least - 1)
    release(study.replace(epsilon=fc.plan(study, least // 2).outlooks[0].least_epsilon), least // 2)


@pytest.mark.parametrize(
    ("rows", "sites", "changed"),
    [(5000, 3, set()), (600, 3, {"guarantee"}), (120, 3, {"guarantee", "epsilon"})],
)
def test_following_the_advice_gives_a_useful_study_that_covers_every_site(rows, sites, changed):
    study = fc.Study(score="absolute", epsilon=1)
    changes = fc.plan(study, rows, sites=sites).changes
    assert set(changes) == changed
    outlook = fc.plan(study.replace(**changes), rows).outlooks[0]
    assert outlook.useful
    assert outlook.guarantee != "pooled"
    assert outlook.coverage < 0.93


def test_pooled_is_the_last_resort_and_comes_with_its_caveat():
    study = fc.Study(score="absolute", epsilon=1, alpha=0.2)
    plan = fc.plan(study.replace(sites={"tiny": 10, "large": 10_000}))
    assert plan.changes == {"guarantee": "pooled"}
    assert "NOT covered" in plan.advice
    assert not fc.plan(study, 5).changes


def test_a_pool_that_is_too_small_is_refused_before_spending():
    study = fc.Study(score="absolute", epsilon=1, guarantee="pooled", sites={"a": 100, "b": 100})
    assert fc.plan(study).feasible is False
    for ledger in (None, fc.Ledger()):
        with pytest.raises(fc.TooFewRowsError, match="200 rows"):
            fc.release(study, np.zeros(100), np.ones(100), site="a", ledger=ledger)
    assert not fc.Ledger().entries()


def test_the_least_pool_seldom_gives_an_unbounded_region():
    study = fc.Study(score="lac", classes=[0, 1], epsilon=1, guarantee="pooled")
    least = fc.plan(study).outlooks[0].least_rows
    assert (coverages(study.replace(sites={"a": least}), least, 100) > 0.999).mean() <= 0.03


def test_an_evalue_study_is_not_called_useful_while_noise_takes_much_of_its_cap():
    study = fc.Study(score="nll", classes=["a", "b"], contour="evalue", cap=10, epsilon=1)
    assert "mean_loss" in fc.plan(study, rows=5000).advice
    assert not fc.plan(study, rows=5000).useful
    study = study.replace(mean_loss=0.2)
    small = fc.plan(study, rows=558)
    assert small.feasible
    assert not small.outlooks[0].useful
    assert fc.plan(study, rows=small.outlooks[0].useful_rows).useful


@pytest.mark.parametrize("threshold_range", [None, (3, 17)])
def test_a_consortium_of_small_hospitals_keeps_its_epsilon_and_every_site(threshold_range):
    sizes = {
        f"hospital {k}": rows for k, rows in enumerate([10, 50, *[90] * 11, 210, 260, 270, 320])
    }
    study = fc.Study(score="absolute", epsilon=1, sites=sizes, threshold_range=threshold_range)
    plan = fc.plan(study)
    advised = study.replace(**plan.changes)
    assert (advised.epsilon, advised.sites, fc.plan(advised).feasible) == (1, sizes, True)
    assert ("`threshold_range`" in plan.advice) == (threshold_range is None)


def test_a_plan_says_that_larger_rechecks_see_smaller_falls():
    study = fc.Study(score="absolute", epsilon=1)
    [few], [many] = (fc.plan(study, 2000, recheck_rows=rows).rechecks for rows in (200, 2000))
    assert few.falls()[1] < few.falls()[4] < many.falls()[4] < 0.9


def test_a_fall_that_is_seen_early_is_seen_later_too():
    [large] = fc.plan(fc.Study(score="absolute", epsilon=1), 600, recheck_rows=20_000).rechecks
    assert list(large.falls().values()) == sorted(large.falls().values())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("guarantee", "rows"), [("superset", 600), ("coverage", 400), ("pooled", 4000)]
)
def test_about_nine_calibrations_of_ten_fall_within_the_swing(guarantee, rows):
    """If the true share is 0.88 to 0.93, the chance of a false alarm is below 0.003."""
    study = fc.Study(score="lac", classes=[0, 1], epsilon=1, guarantee=guarantee)
    low, high = fc.plan(study, rows).swing
    found = coverages(study, rows, 600)
    share = np.mean((low <= found) & (found <= high))
    assert 0.84 <= share <= 0.96


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "sizes"),
    [
        ({}, [4000, 450, 400, 90]),
        ({}, [400]),
        ({"guarantee": "coverage", "levels": [0.1, 0.2]}, [150, 160, 170]),
        ({"guarantee": "pooled"}, [12] * 40),
        ({"per_class": True, "class_shares": {0: 0.8, 1: 0.2}}, [900, 700, 3000]),
        ({"pools": {"few": ["0", "1"]}, "site_epsilon": {"2": 0.5}}, [40, 50, 2000]),
    ],
)
def test_every_site_can_release_under_every_alternative(tmp_path, keys, sizes):
    sites = {str(k): rows for k, rows in enumerate(sizes)}
    study = fc.Study(score="lac", classes=[0, 1], epsilon=1, sites=sites, **keys)
    keepers = {name: fc.Keeper.create(tmp_path / name).public_key for name in "ab"}
    plan = fc.plan(study)
    assert plan.feasible is False
    assert plan.alternatives
    for each in plan.alternatives:
        changed = study.replace(**each.changes)
        if each.keepers:
            changed = changed.replace(keepers=keepers)
        assert fc.plan(changed).useful == each.useful
        for site, rows in {rows: (site, rows) for site, rows in sites.items()}.values():
            labels = np.arange(rows) % 2
            assert fc.release(changed, 0.2 + 0.6 * labels, labels, site=site).rows == rows


def test_a_refusal_holds_the_lines_of_a_study_that_works():
    sites = {"a": 4000, "b": 4000, "c": 450, "d": 400, "e": 90}
    study = fc.Study(score="absolute", epsilon=1, threshold_range=(2, 8), sites=sites)
    with pytest.raises(fc.TooFewRowsError) as refusal:
        fc.release(study, np.zeros(4000), np.arange(4000), site="a")
    lines = re.findall(r'guarantee = "\w+"|pools = {.*}', str(refusal.value))
    advised = study.replace(**tomllib.loads("\n".join(lines)))
    assert advised == study.replace(**fc.plan(study).changes)
    assert fc.plan(advised).useful

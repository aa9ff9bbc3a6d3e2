import numpy as np
import pandas as pd
import pytest
from scipy.stats import betabinom, binomtest

import fedcredal as fc
from fedcredal.experiments.consortium import SeededNoise
from fedcredal.server.aggregation import predictor_of
from tests.steps import prepare, seeded_release, site_step


def exact_predictor(**keys):
    """Covers the labels up to 90, at each of two sites."""
    study = fc.Study(score="absolute", private=False, **keys)
    person = range(99) if study.unit == "person" else None
    releases = [fc.release(study, [0] * 99, range(1, 100), site=s, person=person) for s in "ab"]
    return fc.aggregate(study, releases)


@pytest.mark.parametrize("hits", [0, 150, 170, 200])
def test_the_interval_and_p_value_are_the_textbook_ones(hits):
    labels = [0] * hits + [1000] * (200 - hits)
    overall = fc.audit(exact_predictor(), [0] * 200, labels).overall
    assert (overall.coverage, overall.mean_size) == (hits / 200, 180)
    assert overall.interval == pytest.approx(binomtest(hits, 200).proportion_ci())
    assert overall.p_value == pytest.approx(betabinom.sf(199 - hits, 200, 10, 90), abs=1e-9)
    assert overall.low == (hits <= 150)


@pytest.mark.parametrize(
    ("keys", "rows"),
    [
        ({"private": False}, 99),
        ({"epsilon": 1, "guarantee": "coverage"}, 240),
        ({"epsilon": 0.1, "guarantee": "coverage"}, 4000),
    ],
)
@pytest.mark.slow
def test_a_valid_predictor_is_seldom_flagged_even_on_a_huge_audit(keys, rows):
    """At the stated 1%, more than 13 flags in 400 have a chance below 1e-4."""
    study = fc.Study(score="absolute", **keys)
    generator, noise, flags, below = np.random.default_rng(0), SeededNoise(0), 0, 0
    new = np.linspace(0, 1, 5000)
    for _ in range(400):
        release = site_step(study, prepare(study, [0] * rows, generator.random(rows)), "a", noise)
        overall = fc.audit(predictor_of(study, [release], ()), 0 * new, new).overall
        flags, below = flags + overall.low, below + (overall.interval[1] < 0.9)
    assert flags <= 13
    assert below > 40  # A test that ignored calibration variance would flag all these.


def test_people_are_weighted_equally():
    frame = pd.DataFrame({"prediction": 0, "person": ["many"] * 98 + ["x", "y"]})
    overall = fc.audit(exact_predictor(unit="person"), frame, [1000] * 98 + [0, 0]).overall
    assert overall.coverage == pytest.approx(2 / 3)
    assert overall.interval == pytest.approx(binomtest(2, 3).proportion_ci())
    assert not overall.low


def test_only_promised_groups_can_fail_an_audit():
    labels, groups = [0] * 950 + [1000] * 50, ["a"] * 950 + ["b"] * 50
    assert not fc.audit(exact_predictor(), [0] * 1000, labels, by={"ward": groups}).failed
    result = fc.audit(exact_predictor(), [0] * 1000, labels, by={"site": groups})
    assert [figure.low for figure in (result.overall, *result.groups)] == [False, False, True]
    assert result.failed


def test_nothing_is_promised_at_one_site_of_a_pool():
    predictor = exact_predictor(guarantee="pooled")
    result = fc.audit(predictor, [0] * 50, [1000] * 50, by={"site": ["a"] * 50})
    assert result.overall.low
    assert (result.promised, result.overall.promised) == (False, False)
    assert result.notes


@pytest.mark.parametrize("groups", [None, ["x", "y"]])
def test_a_masks_size_is_counted_exactly(groups):
    study = fc.Study(score="recall", private=False, groups=groups)
    scan = np.random.default_rng(0).random((90, 90), dtype=np.float32)
    cases, group = [(scan, scan > 0.99), (scan, scan > 0.9)] * 30, groups and groups * 30
    predictor = fc.aggregate(study, [fc.release(study, cases, site="a", group=group)])
    size = np.mean(predictor.predict_set([scan] * 60, group=group))
    assert fc.audit(predictor, cases, group=group).overall.mean_size == pytest.approx(size)


@pytest.mark.parametrize("per_class", [False, True])
def test_classes_are_promised_under_per_class_only(per_class):
    study = fc.Study(score="lac", classes=["a", "b"], private=False, per_class=per_class)
    release = fc.release(study, [[0.9, 0.1], [0.1, 0.9]] * 200, ["a", "b"] * 200, site="x")
    result = fc.audit(fc.aggregate(study, [release]), [[0.9, 0.1]] * 1000, ["a"] * 950 + ["b"] * 50)
    assert [figure.promised for figure in result.groups] == [per_class] * 2
    assert result.failed == per_class


@pytest.mark.parametrize(
    "keys", [{"by": {"id": range(2000)}}, {"by": {"ward": [1]}}, {"alpha": 2}, {"site": "z"}]
)
def test_bad_input_is_refused(keys):
    with pytest.raises(fc.InputError):
        fc.audit(exact_predictor(), [0] * 2000, [0] * 2000, **keys)


def test_a_pool_is_audited_with_its_sites_weighted_as_it_was_promised():
    study = fc.Study(score="absolute", private=False, guarantee="pooled")
    generator, spreads = np.random.default_rng(0), {"easy": 1, "hard": 4}

    def rows(site, count):
        return np.zeros(count), spreads[site] * generator.normal(size=count)

    sizes = {"easy": 9000, "hard": 1000}
    predictor = fc.aggregate(
        study, [fc.release(study, *rows(s, n), site=s) for s, n in sizes.items()]
    )
    for failed in (False, True):
        new, sites = np.hstack([rows("easy", 3000), rows("hard", 3000)]), np.repeat([*sizes], 3000)
        result = fc.audit(predictor, *new, by={"site": sites})
        assert (result.failed, abs(result.overall.coverage - 0.9) < 0.02) == (failed, not failed)
        assert any("weighted" in note for note in result.notes)
        spreads["easy"] = 1.5


def test_more_than_a_thousand_sites_can_be_audited():
    study, sites = fc.Study(score="absolute", private=False), np.arange(1001).astype(str)
    first = fc.release(study, [0] * 19, range(1, 20), site="0")
    predictor = fc.aggregate(
        study, [first.model_copy(update={"site": site}) for site in sites.tolist()]
    )
    result = fc.audit(predictor, np.zeros(10_010), np.ones(10_010), by={"site": sites.repeat(10)})
    assert sum(figure.promised for figure in result.groups) == 1001
    assert not result.failed


@pytest.mark.slow
def test_a_prototypes_audit_allows_for_the_rows_that_went_to_its_centre():
    """Seeded. At a true rate of 1%, more than 6 alarms in 300 have a chance of 3%."""
    study = fc.Study(score="prototype", features=["x"], radius=7, epsilon=1, guarantee="coverage")
    generator, alarms = np.random.default_rng(0), 0
    for seed in range(300):
        release = seeded_release(study, generator.normal(size=(700, 1)), None, "a", seed)
        alarms += fc.audit(fc.aggregate(study, [release]), generator.normal(size=(5000, 1))).failed
    assert alarms <= 6

"""Pools, through the site's and the server's steps."""

import numpy as np
import pytest

import fedcredal as fc
from tests.steps import seeded_release

SIZES = {"north": 3000, **{f"s{k}": 100 for k in range(12)}}
POOLS = {"small": list(SIZES)[1:]}
STUDY = fc.Study(score="absolute", epsilon=1, sites=SIZES, pools=POOLS, threshold_range=(1, 5))


def scale(site):
    return 0.5 if site == "north" else 0.5 + int(site[1:]) / 11


def predictor_for(study, generator):
    rows = {site: generator.exponential(scale(site), size) for site, size in SIZES.items()}
    return fc.aggregate(
        study, [seeded_release(study, 0 * y, y, s, generator) for s, y in rows.items()]
    )


@pytest.mark.parametrize(
    ("keys", "most"),
    [
        ({}, 0.92),
        ({"site_epsilon": {"s0": 4, "s1": 0.7}}, 0.92),
        ({"threshold_range": None, "epsilon": 2}, 0.95),
        ({"threshold_range": (10, 50)}, 1),
        ({"threshold_range": (0.1, 0.5)}, 1),
    ],
)
@pytest.mark.filterwarnings("ignore:the region is unbounded")
@pytest.mark.slow
def test_the_pool_is_covered_whatever_the_range_and_tightly_with_a_fair_one(keys, most):
    """The mean is within 5 standard errors of 0.9 or above: false alarms are below 1e-6."""
    generator, study = np.random.default_rng(0), STUDY.replace(**keys)
    thresholds = np.array(
        [predictor_for(study, generator).threshold(site="small") for _ in range(60)]
    )
    coverages = np.mean([-np.expm1(-thresholds / scale(site)) for site in POOLS["small"]], axis=0)
    assert 0.9 - 5 * coverages.std() / 60**0.5 <= coverages.mean() <= most


def test_it_is_said_who_is_covered_alone_and_who_only_in_a_pool():
    predictor = predictor_for(STUDY, np.random.default_rng(0))
    assert "Covered alone: north." in predictor.summary()
    assert "Covered only together, as the pool 'small': s0, s1, " in predictor.summary()
    with pytest.warns(fc.FedcredalWarning, match="'s3'.*'small'"):
        assert (
            predictor.threshold(site="s3")
            == predictor.threshold()
            > predictor.threshold(site="north")
        )


def test_pooled_is_one_pool_of_everyone():
    one_pool, pooled = (
        STUDY.replace(pools={"all": list(SIZES)}),
        STUDY.replace(pools=None, guarantee="pooled"),
    )
    first, second = (predictor_for(study, np.random.default_rng(0)) for study in (one_pool, pooled))
    assert [r.body for r in first.releases] == [r.body for r in second.releases]
    assert first.threshold() == second.threshold()


def test_a_pooled_release_takes_about_a_kilobyte():
    assert len(fc.release(STUDY, [0] * 100, range(100), site="s0").to_json()) < 1100


def test_sites_that_counted_in_different_numbers_of_cells_add_up():
    few, many = (STUDY.replace(sites=SIZES | {"s0": rows}) for rows in (100, 90_000))
    early = [
        seeded_release(few, [0] * 100, np.linspace(0, 3, 100), site) for site in POOLS["small"][1:]
    ]
    late = seeded_release(many, np.zeros(90_000), np.linspace(0, 3, 90_000), "s0")
    assert len(late.body.strata[0].counts) > len(early[0].body.strata[0].counts)
    assert 2.7 < fc.aggregate(many, [*early, late], without=["north"]).threshold() < 3.2


@pytest.mark.slow
def test_five_thousand_pooled_sites_make_a_predictor_that_can_be_saved(tmp_path):
    sizes = {f"s{k}": 30 for k in range(5000)}
    study = STUDY.replace(sites=sizes, pools=None, guarantee="pooled")
    generator = np.random.default_rng(0)
    releases = [
        seeded_release(study, [0] * 30, generator.exponential(size=30), s, generator) for s in sizes
    ]
    fc.aggregate(study, releases).save(tmp_path / "p.json")
    assert fc.load(tmp_path / "p.json").threshold() == pytest.approx(np.log(10), rel=0.08)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"pools": {"p": ["s0", "west"]}}, "'west'"),
        ({"pools": {"p": ["s0"], "q": ["s0"]}}, "in one pool, once"),
        ({"pools": {"north": ["s0"]}}, "a site's name"),
        ({"guarantee": "pooled"}, "takes no `pools`"),
        ({"site_epsilon": {"west": 2}}, "'west'"),
        ({"threshold_range": (5, 1)}, "low below high"),
        ({"contour": "evalue", "cap": 9, "threshold_range": None}, "takes no `pools`"),
    ],
)
def test_a_roster_that_makes_no_sense_is_refused(keys, cause):
    with pytest.raises(fc.InputError, match=cause):
        STUDY.replace(**keys)

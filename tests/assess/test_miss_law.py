import numpy as np
import pytest
from scipy.stats import beta, betabinom

import fedcredal as fc
from fedcredal.assess import course
from fedcredal.privacy.noise import rate_of
from fedcredal.privacy.pool_noise import PoolNoise
from fedcredal.privacy.pool_rule import pool_rule
from fedcredal.server.scorecard import MissLaw, miss_law
from simulations.benchmarks.lives import calibrated
from tests.assess.alerts import ALERT, risks


@pytest.mark.parametrize(("trials", "rows"), [(50, 30), (10**6, 10**7), (10**6, 500), (10**5, 25)])
def test_the_p_value_is_the_beta_binomial_tail_however_many_rows(trials, rows):
    law = MissLaw(0.1, rows)
    tails = np.cumsum(betabinom.pmf(np.arange(trials + 1), trials, *law.beta())[::-1])[::-1]
    for level in (0.3, 1e-3, 1e-6):
        missed = int(np.argmax(tails < level))
        assert 0.999 <= law.p_value(missed, trials) / tails[missed] <= 1.04


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rows", "shares"), [(10_800, None), (2_000_000, None), (100_000, {"a": 0.9, "b": 0.1})]
)
def test_no_law_of_scores_takes_a_pools_stratum_beyond_the_limit_too_often(rows, shares):
    """With endless rechecks, an alarm means a miss rate beyond a quantile of the law.

    The worst scores put just that part of a stratum in one cell, and the rest in the last. Seeded:
    at 0.6%, the chance of passing 1% in 20,000 draws is below 1e-9.
    """
    generator, keys = np.random.default_rng(0), {"group": "a"} if shares else {}
    study = ALERT.replace(sites=dict.fromkeys("xy", rows // 2))
    study = study.replace(groups=list(shares), group_shares=shares) if shares else study
    predictor = calibrated(study, {s: risks(generator, rows // 2) | keys for s in "xy"}, generator)
    member, share = predictor.members["all sites"], study.strata.listed[0].share
    law, cells = miss_law(predictor.study, member, 0.1, share), member.parts[0][0].table.shape[1]
    limit = beta.isf(course.significance(study, 1, 1, 1), *law.beta())
    counts = np.subtract(*generator.negative_binomial(2, 1 - np.exp(-0.5), (2, 20_000, cells)))
    cases = generator.binomial(rows, share, len(counts))
    above = generator.binomial(cases, limit)
    counts[:, cells // 2] += above
    counts[:, -1] += cases - above
    passed = pool_rule(PoolNoise(cells, ((rate_of(1), 2),), 0.1)).passed(counts)[:, cells // 2]
    assert passed.mean() <= 0.01 / len(study.strata)


@pytest.mark.slow
def test_an_audit_full_of_cases_is_not_taken_for_a_calibration_full_of_them():
    """Seeded. At a true rate of 1%, more than 5 alarms in 100 have a chance of 0.0005."""
    generator, alarms = np.random.default_rng(0), 0
    study = ALERT.replace(epsilon=None, private=False, guarantee="coverage")
    for _ in range(100):
        predictor = calibrated(study, {"a": risks(generator, 3000)}, generator)
        alarms += fc.audit(predictor, **risks(generator, 10_000, share=0.9)).failed
    assert alarms <= 5


@pytest.mark.slow
def test_an_audit_of_a_pool_whose_misses_are_at_a_site_with_few_rows_is_seldom_low():
    """Seeded. At a true rate of 1%, more than 20 alarms in 1,000 have a chance of 0.0015."""
    generator, alarms = np.random.default_rng(0), 0
    study = fc.Study(score="absolute", epsilon=1, guarantee="pooled", threshold_range=(0.6, 1))

    def errors(site, rows):
        return generator.uniform(*((0.7, 1) if site == "a" else (0, 0.7)), rows)

    for _ in range(1000):
        tables = {s: {"outputs": np.zeros(2000), "labels": errors(s, 2000)} for s in "abcd"}
        predictor = calibrated(study, tables, generator)
        sizes = {"a": 12, "b": 500, "c": 500, "d": 500}
        labels = np.concatenate([errors(*pair) for pair in sizes.items()])
        by = {"site": np.repeat(list(sizes), list(sizes.values()))}
        alarms += fc.audit(predictor, 0 * labels, labels, by=by).failed
    assert alarms <= 20


def test_misses_that_count_twice_have_twice_the_mean_and_twice_the_deviation():
    law = MissLaw(0.1, 5000, 20)
    usual, twice = beta(*law.beta()), beta(*law.magnified(0.2).beta())
    assert (twice.mean(), twice.std()) == pytest.approx((0.2, 2 * usual.std()), rel=0.002)

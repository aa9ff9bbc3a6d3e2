import numpy as np
import pytest
from scipy.special import expit, logit
from scipy.stats import binom
from sklearn.metrics import roc_auc_score

import fedcredal as fc
from tests.steps import seeded_release

pytestmark = pytest.mark.filterwarnings("ignore:.*never the answer")

TRIAGE = {
    "score": "precision",
    "classes": [0, 1],
    "per_class": {0: 0.04, 1: 0.6},
    "class_shares": {0: 0.9, 1: 0.1},
}


def patients(rows, seed, gap=1.8, prevalence=0.1):
    """The risks are calibrated at a prevalence of 0.1."""
    generator = np.random.default_rng(seed)
    labels = (generator.random(rows) < prevalence).astype(int)
    return expit(logit(0.1) + gap * (generator.normal(gap * labels) - gap / 2)), labels


def calibrated(study, seed=0, **sites):
    each = enumerate(sites.items())
    made = [seeded_release(study, *rows, site, [seed, k]) for k, (site, rows) in each]
    return fc.aggregate(study, made)


def rates_in(bands, risks, labels):
    places = np.searchsorted([band.high for band in bands], risks)
    return np.array([labels[places == k].mean() for k in range(len(bands))])


def benefit(risks, labels, edge):
    return np.mean((risks > edge) * np.where(labels, 1, -edge / (1 - edge)))


def test_exact_counts_give_the_rows_own_rates_and_net_benefit():
    north, south = patients(6000, 0), patients(3000, 1, prevalence=0.2)
    predictor = calibrated(fc.Study(**TRIAGE, private=False), north=north, south=south)
    both = tuple(map(np.concatenate, zip(north, south, strict=True)))
    for name, rows in {"north": north, "south": south, None: both}.items():
        found = predictor.validation(name)
        assert sum(band.rows for band in found.bands) == len(rows[0])
        assert [b.rate.value for b in found.bands] == pytest.approx(rates_in(found.bands, *rows))
        assert found.auc.value == pytest.approx(roc_auc_score(rows[1], rows[0]), abs=0.005)
        assert len(found.net_benefit) == len(found.bands) - 1
        for edge, rate in found.net_benefit.items():
            assert rate.value == pytest.approx(benefit(*rows, edge))


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "epsilon"), [(5000, 1), (8000, 0.3), (1500, 1)])
def test_intervals_hold_95_times_in_100(rows, epsilon):
    """Intervals that hold exactly so often fail each check for under one seed in 10,000."""
    study, population, studies = fc.Study(**TRIAGE, epsilon=epsilon), patients(500_000, 999), 200
    bands = calibrated(study, a=patients(rows, 0)).validation().bands
    middles = np.array([(band.low + band.high) / 2 for band in bands])
    truth = [roc_auc_score(*population[::-1]), *rates_in(bands, *population)]
    truth.append(benefit(*population, edge := bands[len(bands) // 2].low))
    misses = np.zeros(len(truth))
    for seed in range(studies):
        predictor = calibrated(study, seed, a=patients(rows, seed))
        found = predictor.validation()
        ends = [found.auc[1:], *predictor.risk(middles), found.net_benefit[edge][1:]]
        low, high = np.transpose(ends)
        misses += (truth < low) | (truth > high)
    assert misses.max() <= binom.isf(1e-4, studies, 0.05)


@pytest.mark.slow
def test_the_auc_of_500_cases_is_within_a_hundredth_on_average():
    """The mean error is more than four standard errors below the limit."""
    study, errors = fc.Study(**TRIAGE, epsilon=1), []
    for seed in range(100):
        risks, labels = patients(5000, seed)
        found = calibrated(study, seed, a=(risks, labels)).validation().auc
        errors.append(abs(found.value - roc_auc_score(labels, risks)))
    assert np.mean(errors) + 4 * np.std(errors) / 10 < 0.01


def test_the_auc_interval_allows_for_any_order_within_the_bands():
    study, (risks, labels) = fc.Study(**TRIAGE, private=False), patients(100_000, 0)
    found = calibrated(study, a=(risks, labels)).validation()
    places = np.searchsorted([band.high for band in found.bands], risks)
    worst, best = (roc_auc_score(labels, places + side * labels) for side in (-0.5, 0.5))
    assert worst - 0.01 < found.auc.low < worst < best < found.auc.high < best + 0.01


def test_a_site_without_cases_has_no_auc():
    found = calibrated(fc.Study(**TRIAGE, epsilon=1), a=patients(3000, 0, prevalence=0.001))
    assert str(found.validation().auc) == "unknown"


def test_risk_is_the_hull_of_the_members_and_minimax_follows_it():
    sites = {"north": patients(20_000, 0), "south": patients(20_000, 1, prevalence=0.2)}
    predictor, risks = calibrated(fc.Study(**TRIAGE, epsilon=1), **sites), [0.001, 0.1, 0.9]
    own, hull = np.array([predictor.risk(risks, site=s) for s in sites]), predictor.risk(risks)
    assert np.array_equal(hull.T, [own[..., 0].min(axis=0), own[..., 1].max(axis=0)])
    assert not np.array_equal(own[0], own[1])
    sets = [predictor.credal_set([1 - risk, risk]) for risk in risks]
    assert np.allclose([(credal.lower([1]), credal.upper([1])) for credal in sets], hull)
    wait_or_treat = [[0, 20], [1, 0]]
    assert [credal.minimax(wait_or_treat).action for credal in sets] == [0, 1, 1]


def test_each_group_has_its_own_figures_and_a_stranger_gets_their_hull():
    study = fc.Study(**TRIAGE, groups=["f", "m"], group_shares={"f": 0.5, "m": 0.5}, epsilon=1)
    each = patients(10_000, 0), patients(10_000, 1, prevalence=0.3)
    rows, group = map(np.concatenate, zip(*each, strict=True)), np.repeat(["f", "m"], 10_000)
    predictor = fc.aggregate(study, [seeded_release(study, *rows, "a", group=group)])
    shares = [predictor.validation(group=g).prevalence.value for g in ("f", "m", None)]
    assert shares == pytest.approx([0.1, 0.3, 0.2], abs=0.02)
    with pytest.warns(fc.FedcredalWarning):
        f, m, other = predictor.risk([0.1] * 3, group=["f", "m", "unknown"])
    assert f[1] < m[0]
    assert other.tolist() == [f[0], m[1]]
    with pytest.raises(fc.InputError):
        predictor.validation(group="unknown")


def test_with_more_classes_the_bounds_are_on_the_top_class():
    generator = np.random.default_rng(0)
    proba = generator.dirichlet([0.1] * 3, 20_000)
    labels = generator.multinomial(1, proba).argmax(axis=1)
    study = fc.Study(score="precision", classes=[0, 1, 2], alpha=0.05, epsilon=1)
    predictor, row = calibrated(study, a=(proba, labels)), [0.0005, 0.0005, 0.999]
    credal, (low, high) = predictor.credal_set(row), predictor.risk([row])[0]
    assert low > 0.95
    assert (credal.lower([2]), credal.upper([2])) == pytest.approx((low, high))
    assert (credal.lower([0]), credal.upper([0])) == pytest.approx((0, 1 - low))
    exact = roc_auc_score(proba.argmax(axis=1) == labels, proba.max(axis=1))
    assert predictor.validation().auc.value == pytest.approx(exact, abs=0.01)
    assert not predictor.validation().net_benefit


def test_other_scores_are_refused_by_name():
    predictor = calibrated(fc.Study(score="lac", classes=[0, 1], epsilon=1), a=patients(2000, 0))
    for ask in (predictor.validation, lambda: predictor.risk([0.5])):
        with pytest.raises(fc.InputError, match="lac"):
            ask()


def test_the_report_shows_each_members_auc_and_no_contour():
    sites = {"north": patients(8000, 0), "south": patients(8000, 1, gap=1)}
    predictor = calibrated(fc.Study(**TRIAGE, epsilon=1), **sites)
    page = fc.report(predictor)
    for name in (None, *sites):
        assert f"{predictor.validation(name).auc.value:.1%}" in page
    assert page.count("<img") == 6
    assert "contour" not in page


def test_a_pools_figures_are_of_its_sites_together_with_all_their_noise():
    sites = {name: patients(3000, k) for k, name in enumerate("abcd")}
    study = fc.Study(**TRIAGE, epsilon=1, sites=list(sites), pools={"all": list(sites)})
    pool = calibrated(study, **sites)
    rows = tuple(map(np.concatenate, zip(*sites.values(), strict=True)))
    alone = calibrated(fc.Study(**TRIAGE, epsilon=1), a=rows).validation()
    with pytest.warns(fc.FedcredalWarning, match="pool"):
        found = pool.validation("a")
    assert found.auc == pool.validation("all").auc
    assert found.prevalence.value == pytest.approx(rows[1].mean(), abs=0.01)
    assert found.variance == pytest.approx(4 * alone.variance)

import numpy as np
import pytest
from scipy.stats import binomtest

from fedcredal.privacy.noise import noise_variance
from fedcredal.server.scorecard import Rate
from simulations.benchmarks.lives import calibrated
from tests.assess.alerts import ALERT, alert, risks


@pytest.mark.parametrize("hits", [0, 1, 17, 40])
def test_with_no_noise_the_interval_is_clopper_and_pearsons(hits):
    assert Rate.of(hits, 40 - hits)[1:] == pytest.approx(tuple(binomtest(hits, 40).proportion_ci()))


@pytest.mark.parametrize(
    ("rows", "rate", "draws"),
    [(43, 0.9, 2), (43, 0.9, 24), (200, 0.02, 1), (700, 0.1, 24), (60, 0.5, 1), (10**4, 0.999, 24)],
)
def test_an_interval_covers_95_times_in_100(rows, rate, draws):
    """Seeded. At a true 95%, under 93.5% of 3,000 has a chance of 0.0001."""
    generator, variance = np.random.default_rng(0), draws * noise_variance(1)
    hits = generator.binomial(rows, rate, 3000)
    noise = np.subtract(*generator.negative_binomial(draws, 1 - np.exp(-0.5), (2, 2, 3000)))
    rates = [Rate.of(*own, (variance, variance)) for own in np.add(noise, [hits, rows - hits]).T]
    assert np.mean([own.low <= rate <= own.high for own in rates]) >= 0.935


def test_counts_that_noise_drowns_say_nothing():
    assert Rate.of(3, -5, (50, 50))[1:] == (0, 1)
    assert str(Rate.of(-1, -5, (50, 50))) == "unknown"


@pytest.mark.parametrize("groups", [None, ["f", "m"]])
def test_a_pools_exact_releases_give_the_figures_of_its_own_rows(groups):
    generator, study = np.random.default_rng(0), ALERT.replace(epsilon=None, private=False)
    table, group = risks(generator, 8000), generator.choice(groups or [None], 8000)
    if groups:
        study, table["group"] = study.replace(groups=groups), group
    halves = {s: {key: own[k::2] for key, own in table.items()} for k, s in enumerate("ab")}
    predictor = calibrated(study, halves, generator)
    for name, threshold in zip(groups or [None], predictor.rule().thresholds, strict=True):
        own, found = group == name, predictor.performance()[name]
        flagged, ill = 1 - table["outputs"][own] <= threshold, table["labels"][own] == 1
        expected = (
            flagged[ill].mean(),
            1 - flagged[~ill].mean(),
            ill[flagged].mean(),
            flagged.mean(),
        )
        assert [rate.value for rate in vars(found).values()] == pytest.approx(expected)


def test_a_lone_sites_release_gives_no_figures():
    assert alert("a", 20_000, ALERT.replace(guarantee="coverage")).performance("a") == {}

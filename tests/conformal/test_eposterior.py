import numpy as np
import pytest
from scipy import stats

from fedcredal import InputError
from fedcredal.conformal.eposterior import PriorBand

THETA = (np.arange(50) + 0.5) / 50
LOGS = stats.binom.logpmf(np.arange(13)[:, None], 12, THETA)
GOOD = PriorBand(np.full(50, 0.8), 0.8 + 2 * THETA, 1 / 50)
BAD = PriorBand(1.6 * THETA, 2.4 * THETA, 1 / 50)


@pytest.mark.parametrize("band", [GOOD, BAD])
def test_the_condition_holds_exactly_when_every_expectation_is_at_most_one(band):
    expectations = (np.exp(LOGS) / band.bound(LOGS)).sum(axis=0)
    assert expectations == pytest.approx(band.expectations)
    assert band.is_e_posterior == (expectations.max() <= 1) == (band is GOOD)


def test_no_prior_in_the_band_has_a_posterior_above_the_bound():
    room = GOOD.upper - GOOD.lower
    for shares in np.random.default_rng(0).random((100, 50)):
        prior = GOOD.lower + room * shares * 0.2 / (room * shares).mean()
        joint = np.exp(LOGS) * prior
        assert (prior <= GOOD.upper).all()
        assert (joint / joint.mean(axis=1, keepdims=True) <= GOOD.bound(LOGS)).all()


@pytest.mark.parametrize("alpha", [0.05, 0.3])
def test_confidence_sets_cover_every_parameter(alpha):
    sets = GOOD.confidence_set(LOGS, alpha)
    assert (np.exp(LOGS) * sets).sum(axis=0).min() >= 1 - alpha
    assert not sets.all(axis=1).any()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: BAD.confidence_set(LOGS, 0.1), "e-posterior"),
        (lambda: PriorBand([0.6, 0.1], [0.5, 0.9]), "lower"),
        (lambda: PriorBand([0.6, 0.6], [0.9, 0.9]), "integrate"),
        (lambda: GOOD.bound([0.0]), "50"),
        (lambda: GOOD.bound(np.full(50, -np.inf)), "impossible"),
    ],
)
def test_bad_input_is_refused_with_its_cause(call, message):
    with pytest.raises(InputError, match=message):
        call()

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from scipy import stats

from fedcredal.experiments.consortium import SeededNoise
from fedcredal.privacy.bounded import BoundedGaussian, BoundedLaplace
from fedcredal.privacy.noise import OpenDPNoise


def chances(law, margin=0):
    """The documented law on a square of integers that holds its support."""
    axis = np.arange(-law.bound - margin, law.bound + margin + 1)
    squares = axis**2 if law.dimension == 1 else axis[:, None] ** 2 + axis**2
    if isinstance(law, BoundedLaplace):
        weights = np.exp(-law.rate * np.ceil(np.sqrt(squares)))
    else:
        weights = np.exp(-squares / (2 * law.scale**2))
    weights *= squares <= law.bound**2
    return weights / weights.sum()


def exact_delta(law, reach):
    p = chances(law, reach)
    shifts = product(range(-reach, reach + 1), repeat=p.ndim)
    return max(
        np.maximum(p - np.exp(law.epsilon) * np.roll(p, shift, range(p.ndim)), 0).sum()
        for shift in shifts
        if np.linalg.norm(shift) <= reach
    )


BUDGETS = [(1.0, 1e-6), (0.3, 1e-3), (6.0, 1e-9), (2.0, 0.4)]


@pytest.mark.parametrize(("epsilon", "delta"), BUDGETS)
def test_bounded_laplace_spends_nearly_all_that_it_states_on_one_number(epsilon, delta):
    law = BoundedLaplace.calibrated(1, 200, epsilon, delta)
    assert 0.85 * delta < exact_delta(law, 200) <= law.delta <= delta


@pytest.mark.parametrize(("epsilon", "delta"), BUDGETS)
def test_bounded_laplace_spends_at_most_what_it_states_in_the_plane(epsilon, delta):
    law = BoundedLaplace.calibrated(2, 4, epsilon, delta)
    assert exact_delta(law, 4) <= law.delta <= delta
    assert exact_delta(replace(law, bound=law.bound // 3), 4) > delta


@pytest.mark.parametrize(("epsilon", "delta"), BUDGETS)
def test_bounded_gaussian_spends_at_most_what_it_states(epsilon, delta):
    law = BoundedGaussian.calibrated(2, 3, epsilon, delta)
    assert exact_delta(law, 3) <= law.delta <= delta
    assert exact_delta(replace(law, scale=law.scale // 3, bound=law.bound // 3), 3) > delta


@pytest.mark.parametrize("noise", [SeededNoise(0), OpenDPNoise()], ids=["seeded", "opendp"])
@pytest.mark.parametrize(
    "law",
    [BoundedLaplace(1, 2, 1.0, 3), BoundedLaplace(2, 2, 1.5, 4), BoundedGaussian(2, 1, 1.0, 2, 4)],
)
@pytest.mark.slow
def test_draws_follow_the_law(law, noise):
    """Each case fails by chance once in ten million runs."""
    p = chances(law)
    counts = np.zeros(p.shape)
    for _ in range(3000):
        counts[tuple(law.draw(noise) + law.bound)] += 1
    assert not counts[p == 0].any()
    assert stats.chisquare(counts[p > 0], 3000 * p[p > 0]).pvalue > 1e-7


@pytest.mark.parametrize("epsilon", [0.0035, 21.0])
@pytest.mark.parametrize(("family", "dimension"), [(BoundedGaussian, 4096), (BoundedLaplace, 12)])
def test_extreme_budgets_draw_without_overflow(family, dimension, epsilon):
    law = family.calibrated(dimension, 2**15, epsilon, 5e-31)
    assert law.delta <= 5e-31
    assert 0 < np.linalg.norm(law.draw(OpenDPNoise()).astype(float)) <= law.bound

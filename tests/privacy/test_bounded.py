from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from scipy import stats

from fedcredal.experiments.seeded import SeededNoise
from fedcredal.privacy.bounded import BoundedGaussian, BoundedLaplace
from fedcredal.privacy.noise import OpenDPNoise


def chances(law, margin=0):
    """The documented law on a square of integers that holds its support."""
    axis = np.arange(-law.bound - margin, law.bound + margin + 1)
    if isinstance(law, BoundedLaplace):
        weights = np.exp(-law.rate * np.abs(axis)) * (np.abs(axis) <= law.bound)
    else:
        squares = axis[:, None] ** 2 + axis**2
        weights = np.exp(-squares / (2 * law.scale**2)) * (squares <= law.bound**2)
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
def test_bounded_laplace_spends_what_it_states_and_no_smaller_bound_would_do(epsilon, delta):
    law = BoundedLaplace.calibrated(5, epsilon, delta)
    assert exact_delta(law, 5) <= law.delta <= delta
    assert exact_delta(law, 5) == pytest.approx(law.delta)
    assert exact_delta(replace(law, bound=law.bound - 1), 5) > delta


@pytest.mark.parametrize(("epsilon", "delta"), BUDGETS)
def test_bounded_gaussian_spends_at_most_what_it_states(epsilon, delta):
    law = BoundedGaussian.calibrated(2, 3, epsilon, delta)
    assert exact_delta(law, 3) <= law.delta <= delta
    assert exact_delta(replace(law, scale=law.scale // 3, bound=law.bound // 3), 3) > delta


@pytest.mark.parametrize("noise", [SeededNoise(0), OpenDPNoise()], ids=["seeded", "opendp"])
@pytest.mark.parametrize("law", [BoundedLaplace(2, 1.0, 3), BoundedGaussian(2, 1, 1.0, 2, 4)])
def test_draws_follow_the_law(law, noise):
    """Each case fails by chance once in ten million runs."""
    p = chances(law)
    counts = np.zeros(p.shape)
    for _ in range(3000):
        counts[tuple(law.draw(noise) + law.bound)] += 1
    assert not counts[p == 0].any()
    assert stats.chisquare(counts[p > 0], 3000 * p[p > 0]).pvalue > 1e-7


@pytest.mark.parametrize(("dimension", "epsilon"), [(4096, 0.0035), (2, 21.0)])
def test_extreme_budgets_draw_without_overflow(dimension, epsilon):
    law = BoundedGaussian.calibrated(dimension, 2**15, epsilon, 5e-31)
    assert law.delta <= 5e-31
    assert 0 < np.linalg.norm(law.draw(OpenDPNoise()).astype(float)) <= law.bound

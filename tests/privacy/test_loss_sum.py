from collections import Counter
from fractions import Fraction
from itertools import product
from math import exp

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fedcredal.privacy.bounded import BoundedLaplace, LossSum
from fedcredal.privacy.measurement import as_measurement


class Fixed:
    def __init__(self, value):
        self.value = value

    def laplace(self, rate, size):
        self.rate = rate
        return np.full(size, self.value)


def law_of(mechanism, losses):
    weights = Counter()
    for value in range(-mechanism.law.bound, mechanism.law.bound + 1):
        noise = Fixed(value)
        total = mechanism(np.array(losses), noise)
        weights[total] += exp(-noise.rate * abs(value))
    return Counter({total: weight / weights.total() for total, weight in weights.items()})


def test_replacing_any_loss_costs_at_most_the_stated_budget():
    mechanism = LossSum(2.0, BoundedLaplace.calibrated(1, 60, 1.0, 1e-3))
    laws = [law_of(mechanism, [loss] + [0.1] * 30) for loss in (-5, 0, 0.7, 1.9, 2, 50, np.inf)]
    spent = max(
        sum(max(p[total] - exp(mechanism.epsilon) * q[total], 0) for total in p)
        for p, q in product(laws, repeat=2)
    )
    assert 0.9 * mechanism.delta < spent <= mechanism.delta <= 1e-3


@given(st.lists(st.floats(-1, 5), min_size=1, max_size=30), st.sampled_from([0.3, 1.0, 7.0]))
def test_even_the_lowest_noise_leaves_the_total_above_the_exact_sum(losses, cap):
    mechanism = LossSum.calibrated(cap, 1.0, 1e-6)
    exact = sum(Fraction(min(max(loss, 0), cap)) for loss in losses)
    total = mechanism(np.array(losses), Fixed(-mechanism.law.bound))
    assert exact <= total <= exact + 1e-5 * cap


def test_it_runs_as_an_opendp_measurement():
    mechanism = LossSum.calibrated(1.0, 1.0, 1e-6)
    measurement = as_measurement(mechanism, rows=100)
    assert 25 <= measurement([0.25] * 100) <= 25.001 + 2 * mechanism.overshoot
    assert measurement.map(1) == (1.0, mechanism.delta)

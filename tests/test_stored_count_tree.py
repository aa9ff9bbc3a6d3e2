from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedcredal.experiments.consortium import SeededNoise
from fedcredal.study.schemes.count_tree import contour, deviation, tail_counts
from tests.privacy.laws import bags, counts_above


def counted(knots, branches, depth, scores, epsilon=None, noise=None):
    """What a site of format version 1 released."""
    cells = np.diff(counts_above(scores, knots[::-1]), prepend=0, append=len(scores))
    tree = [cells.reshape(branches ** (k + 1), -1).sum(axis=1) for k in range(depth)]
    if noise is None:
        return tree
    return [counts + noise.laplace(epsilon / (2 * depth), len(counts)) for counts in tree]


@given(branches=st.integers(2, 4), depth=st.integers(1, 3), seed=st.integers(0, 99))
def test_tail_counts_and_their_deviation_are_those_of_least_squares(branches, depth, seed):
    cells = branches**depth
    knots = np.arange(cells - 1.0)
    scores = np.random.default_rng(seed).uniform(-1, cells, 50)
    noisy = counted(knots, branches, depth, scores, 1.0, SeededNoise(seed))
    blocks = [branches**k for k in reversed(range(depth))]
    design = np.vstack([np.kron(np.eye(cells // block), np.ones(block)) for block in blocks])
    centred = np.eye(cells) - 1 / cells
    estimator = np.tril(np.ones((cells, cells))) @ centred @ np.linalg.pinv(design @ centred, 1e-9)
    even = np.full(cells, 50 / cells)
    expected = np.cumsum(even) + estimator @ (np.concatenate(noisy) - design @ even)
    assert tail_counts(noisy, 50) == pytest.approx(expected[:-1])
    exact = tail_counts(counted(knots, branches, depth, scores), 50)
    assert exact == pytest.approx(counts_above(scores, knots[::-1]))
    k = np.arange(-999, 1000)
    variance = np.average(k**2, weights=np.exp(-np.abs(k) / (2 * depth)))
    assert deviation(noisy, cells - 1, 1.0) == pytest.approx(
        np.sqrt(variance * (estimator**2).sum(axis=1).max())
    )


def test_without_noise_the_pooled_rule_covers_the_mixture_for_every_pair_of_bags():
    knots = np.arange(3.0)
    cells = (-0.5, 0.5, 1.5, 2.5)
    for first, second in product(bags(cells, 2), bags(cells, 3)):
        values = []
        # The worst case for the other site is that its largest score is the one left out.
        for own, other in ((first, second), (second, first)):
            for k, score in enumerate(own):
                rest = np.array(own[:k] + own[k + 1 :] + other[:-1])
                values.append(contour(counted(knots, 2, 2, rest), knots, 3, 2, 0.0)(score))
        assert (np.sort(values) >= np.arange(1, 6) / 5).all()


@pytest.mark.slow
def test_the_noisy_rule_covers_at_small_levels_and_would_not_without_its_margin():
    """Each bound is 5 standard errors from failing, so false alarms are rarer than 1e-5."""

    def miss_rates(margins):
        knots, noise = np.linspace(0, 1, 15), SeededNoise(0)
        scores, rates = np.random.default_rng(0).random((3000, 300)), []
        for row in scores:
            tree = counted(knots, 4, 2, row, 0.1, noise)
            found = contour(tree, knots, 300, 1, margins * deviation(tree, 15, 0.1))
            rates.append([max(1 - found.threshold(level), 0) for level in (0.01, 0.3)])
        return np.mean(rates, axis=0), 5 * np.std(rates, axis=0) / np.sqrt(len(rates))

    mean, error = miss_rates(1)
    assert (mean + error <= [0.01, 0.3]).all()
    mean, error = miss_rates(0)
    assert mean[0] - error[0] > 0.01

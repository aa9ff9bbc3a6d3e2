from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedcredal.experiments.engine.seeded import SeededNoise
from fedcredal.schemes.count_tree import CountTree
from tests.privacy.laws import bags, counts_above


def counted(tree, scores, noise=None):
    """What a site of format version 1 released."""
    above = counts_above(scores, tree.knots[::-1])
    cells = np.diff(above, prepend=0, append=len(scores))
    depths = [cells.reshape(tree.branches ** (k + 1), -1).sum(axis=1) for k in range(tree.depth)]
    rate = tree.epsilon / (2 * tree.depth)
    return [counts + (noise.laplace(rate, len(counts)) if noise else 0) for counts in depths]


@given(branches=st.integers(2, 4), depth=st.integers(1, 3), seed=st.integers(0, 99))
def test_tail_counts_and_their_deviation_are_those_of_least_squares(branches, depth, seed):
    cells = branches**depth
    tree = CountTree(np.arange(cells - 1.0), 1.0, branches, depth)
    scores = np.random.default_rng(seed).uniform(-1, cells, 50)
    noisy = counted(tree, scores, SeededNoise(seed))
    blocks = [branches**k for k in reversed(range(depth))]
    design = np.vstack([np.kron(np.eye(cells // block), np.ones(block)) for block in blocks])
    centred = np.eye(cells) - 1 / cells
    estimator = np.tril(np.ones((cells, cells))) @ centred @ np.linalg.pinv(design @ centred, 1e-9)
    even = np.full(cells, 50 / cells)
    expected = np.cumsum(even) + estimator @ (np.concatenate(noisy) - design @ even)
    assert tree.tail_counts(noisy, 50) == pytest.approx(expected[:-1])
    exact = tree.tail_counts(counted(tree, scores), 50)
    assert exact == pytest.approx(counts_above(scores, tree.knots[::-1]))
    k = np.arange(-999, 1000)
    variance = np.average(k**2, weights=np.exp(-np.abs(k) / (2 * depth)))
    assert tree.deviation == pytest.approx(np.sqrt(variance * (estimator**2).sum(axis=1).max()))


def test_without_noise_the_pooled_rule_covers_the_mixture_for_every_pair_of_bags():
    tree = CountTree(np.arange(3.0), np.inf, branches=2, depth=2)
    cells = (-0.5, 0.5, 1.5, 2.5)
    for first, second in product(bags(cells, 2), bags(cells, 3)):
        values = []
        # The worst case for the other site is that its largest score is the one left out.
        for own, other in ((first, second), (second, first)):
            for k, score in enumerate(own):
                rest = np.array(own[:k] + own[k + 1 :] + other[:-1])
                values.append(tree.contour(counted(tree, rest), 3, 2)(score))
        assert (np.sort(values) >= np.arange(1, 6) / 5).all()


@pytest.mark.slow
def test_the_noisy_rule_covers_at_small_levels_and_would_not_without_its_margin():
    """Each bound is 5 standard errors from failing, so false alarms are rarer than 1e-5."""

    class NoMargin(CountTree):
        deviation = 0.0

    def miss_rates(kind):
        tree, noise = kind(np.linspace(0, 1, 15), 0.1, branches=4, depth=2), SeededNoise(0)
        scores, rates = np.random.default_rng(0).random((3000, 300)), []
        for row in scores:
            contour = tree.contour(counted(tree, row, noise), 300, 1)
            rates.append([max(1 - contour.threshold(level), 0) for level in (0.01, 0.3)])
        return np.mean(rates, axis=0), 5 * np.std(rates, axis=0) / np.sqrt(len(rates))

    mean, error = miss_rates(CountTree)
    assert (mean + error <= [0.01, 0.3]).all()
    mean, error = miss_rates(NoMargin)
    assert mean[0] - error[0] > 0.01

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import quad
from scipy.special import betainc

from fedcredal.experiments import methods
from fedcredal.experiments.methods import PCoqs, PrivatePredictionSets


@pytest.mark.parametrize(
    ("rows", "alpha", "threshold"), [(8, 0.1, np.inf), (9, 0.1, 9), (19, 0.1, 18), (149, 0.18, 123)]
)
def test_local_takes_the_exact_rank(rows, alpha, threshold):
    assert methods.local(np.arange(rows, 0.0, -1), alpha) == threshold


def test_pooled_counts_one_new_row_for_each_site():
    sites = np.split(np.arange(1.0, 101), 5)
    assert methods.pooled(sites, 0.1) == 95  # ceil(0.9 * 105)


def coverage_by_quadrature(rows, sites, within, between):
    def above(t):
        return 1 - betainc(between, sites - between + 1, betainc(within, rows - within + 1, t))

    return quad(above, 0, 1, points=[within / (rows + 1)], epsabs=1e-12)[0]


@pytest.mark.parametrize(("rows", "sites"), [(9, 1), (5, 4), (20, 3), (12, 7)])
def test_quantile_ranks_are_the_tightest_valid_pair(rows, sites):
    pairs = [(i, k) for i in range(1, rows + 1) for k in range(1, sites + 1)]
    coverages = {pair: coverage_by_quadrature(rows, sites, *pair) for pair in pairs}
    best = min((pair for pair in pairs if coverages[pair] >= 0.9 - 1e-10), key=coverages.get)
    assert methods.quantile_ranks(rows, sites, 0.1) == best


def test_quantile_of_quantiles_has_the_coverage_it_computes():
    """A uniform threshold is its own coverage. Four standard errors: false alarms under 1e-4."""
    draws = np.random.default_rng(0).random((3000, 6, 15))
    thresholds = np.array([methods.quantile_of_quantiles(list(sites), 0.2) for sites in draws])
    expected = coverage_by_quadrature(15, 6, *methods.quantile_ranks(15, 6, 0.2))
    assert 0.8 <= expected < 0.82
    assert abs(thresholds.mean() - expected) < 4 * thresholds.std() / len(draws) ** 0.5


def test_quantile_of_quantiles_is_unbounded_for_too_few_rows():
    assert methods.quantile_of_quantiles([np.arange(2.0), np.arange(2.0)], 0.1) == np.inf


@pytest.mark.parametrize(("rows", "epsilon"), [(1000, 1), (5000, 0.25), (300, 8)])
def test_private_prediction_sets_use_the_best_gamma(rows, epsilon):
    gamma = np.geomspace(1e-6, 1, 200_000)
    levels = (rows + 1) * 0.9 / (rows * (1 - gamma * 0.1))
    levels += 2 * np.log(1000 / (gamma * 0.1)) / (epsilon * rows)
    found = PrivatePredictionSets(0.1, epsilon, 1000, 0, 1).quantile(rows)
    assert found == pytest.approx(levels.min(), abs=1e-9)


def law(method, scores):
    bounds, chances = method.runs(scores)
    lengths = np.diff(bounds)
    return method.edges, np.repeat(chances / np.maximum(lengths, 1), lengths)


def test_private_prediction_sets_follow_the_published_formula():
    scores = np.random.default_rng(1).random(400)
    method = PrivatePredictionSets(0.3, 1.0, 20, 0, 1)
    q, (edges, chances) = method.quantile(400), law(method, scores)
    rounded = np.array([edges[edges >= score][0] for score in scores])
    w = np.array([max((rounded < e).sum() / q, (rounded > e).sum() / (1 - q)) for e in edges])
    expected = np.exp(-w / (2 * max(1 / q, 1 / (1 - q))))
    np.testing.assert_allclose(chances, expected / expected.sum())


@settings(max_examples=40)
@given(st.integers(0, 299), st.floats(-1, 2))
def test_private_prediction_sets_are_private(row, replacement):
    scores = np.linspace(0, 1, 300)
    method = PrivatePredictionSets(0.3, 0.5, 50, 0, 1)
    other = np.where(np.arange(300) == row, replacement, scores)
    assert np.abs(np.log(law(method, scores)[1] / law(method, other)[1])).max() <= 0.5 + 1e-9


def test_private_prediction_sets_draw_from_their_law():
    """By the DKW inequality, a false alarm has probability below 1e-4."""
    scores, generator = np.linspace(0, 1, 300), np.random.default_rng(2)
    method = PrivatePredictionSets(0.3, 0.5, 50, 0, 1)
    edges, chances = law(method, scores)
    draws = np.array([method(scores, generator) for _ in range(2000)])
    assert np.abs((draws[:, None] <= edges).mean(axis=0) - chances.cumsum()).max() < 0.05


def test_private_prediction_sets_give_the_full_set_to_a_small_site():
    method = PrivatePredictionSets(0.1, 1, 100, 0, 1)
    assert method(np.linspace(0, 1, 50), np.random.default_rng(0)) == np.inf


def test_p_coqs_is_the_published_bisection():
    scores, method = np.random.default_rng(0).random(500), PCoqs(0.1, 1, 1e-6, 0, 1)
    generator, low, high = np.random.default_rng(1), 0, 1
    for _ in range(34):
        middle = (low + high) / 2
        count = (scores <= middle).sum() + generator.normal(0, (34 / (2 * method.rho)) ** 0.5)
        low, high = (middle + 1e-10, high) if count < 451 else (low, middle)
    assert method(scores, np.random.default_rng(1)) == (low + high) / 2


def test_p_coqs_gets_all_the_budget_and_no_more():
    mu, x = (2 * PCoqs(0.1, 1, 1e-6, 0, 1).rho) ** 0.5, np.linspace(-12, 12, 400_001)
    excess = np.maximum(np.exp(-((x - mu) ** 2) / 2) - np.exp(1 - x**2 / 2), 0)
    assert np.trapezoid(excess, x) / (2 * np.pi) ** 0.5 == pytest.approx(1e-6, rel=1e-4)

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from fedcredal import InputError
from fedcredal.conformal.bayes import NormalModel, conformal_from_draws
from fedcredal.conformal.full import full_conformal
from fedcredal.conformal.regions import hausdorff, level_set

PRIOR = NormalModel(mean=0.0, weight=2.0, shape=1.5, scale=0.7)


def test_the_predictive_is_the_ratio_of_two_integrated_likelihoods():
    def evidence(outcomes):
        shape = PRIOR.scale / PRIOR.shape * (np.eye(len(outcomes)) + 1 / PRIOR.weight)
        law = stats.multivariate_t(np.full(len(outcomes), PRIOR.mean), shape, df=2 * PRIOR.shape)
        return law.logpdf(outcomes)

    data = [0.3, -1.0, 4.0]
    expected = [evidence([*data, y]) - evidence(data) for y in (-2.0, 1.0)]
    assert PRIOR.posterior(data).log_predictive([-2, 1]) == pytest.approx(expected)


@given(st.lists(st.integers(-4, 4), min_size=1, max_size=8))
@pytest.mark.slow
def test_the_conjugate_path_equals_refitting_for_every_candidate(data):
    def score(others, outcome):
        return round(-float(PRIOR.posterior(others).log_predictive(outcome)), 9)

    grid = np.arange(-12, 13) / 2
    literal = full_conformal(data, grid, score)
    assert PRIOR.conformal(data, grid).p_values.tolist() == literal.p_values.tolist()


def test_draws_that_are_the_exact_posterior_give_the_refitted_p_values():
    # With a uniform prior on two coins, these data make one four times as likely as the other.
    chances = np.array([[0.5, 0.25, 0.25], [0.25, 0.25, 0.5]])
    data, draws = np.array([0, 0, 0, 1, 2]), np.array([0, 0, 0, 0, 1])

    def score(others, outcome):
        weights = chances[:, [*others.astype(int), int(outcome)]].prod(axis=1)
        return -weights @ chances[:, int(outcome)] / weights.sum()

    logs = np.log(chances[draws])
    found = conformal_from_draws(logs[:, data], logs)
    assert found.p_values.tolist() == full_conformal(data, [0, 1, 2], score).p_values.tolist()
    assert np.exp(-found.scores) == pytest.approx([0.45, 0.25, 0.3])


def test_many_draws_agree_with_the_conjugate_path():
    generator = np.random.default_rng(0)
    data, grid = generator.exponential(size=9), np.linspace(-1, 3, 101)
    posterior = PRIOR.posterior(data)
    spread = np.sqrt(posterior.scale / generator.gamma(posterior.shape, size=(20_000, 1)))
    law = stats.norm(generator.normal(posterior.mean, spread / np.sqrt(posterior.weight)), spread)
    # Likelihoods this small underflow unless they are rescaled.
    found = conformal_from_draws(law.logpdf(data) - 2000, law.logpdf(grid) - 2000)
    assert (found.p_values == PRIOR.conformal(data, grid).p_values).mean() > 0.9


def test_a_candidate_that_no_draw_allows_gets_the_least_p_value():
    found = conformal_from_draws([[-1.0] * 3], [[-np.inf, -1.0]])
    assert found.p_values.tolist() == [0.25, 1.0]


def regions(data, grid, alpha):
    density = np.exp(NormalModel().posterior(data).log_predictive(grid))
    credible = level_set(density, density * (grid[1] - grid[0]), alpha)
    return NormalModel().conformal(data, grid).region(alpha), credible


def test_the_region_approaches_the_level_set_of_a_right_model():
    # The distances' means are about 0.17 and 0.012, so chance fails this less than once in 1e6.
    generator, grid = np.random.default_rng(0), np.linspace(-8, 8, 8001)
    small, large = (
        np.mean(
            [
                hausdorff(*(grid[mask] for mask in regions(generator.normal(size=n), grid, 0.1)))
                for _ in range(20)
            ]
        )
        for n in (30, 5000)
    )
    assert large < small / 3


def test_under_a_wrong_model_only_the_conformal_region_covers():
    # A coverage's standard deviation is under 0.004 here, so the margins are five of them.
    grid = np.linspace(-3, 3, 6001)
    data = np.random.default_rng(0).uniform(-1, 1, 20_000)
    conformal, credible = (mask[np.abs(grid) <= 1].mean() for mask in regions(data, grid, 0.4))
    assert conformal > 0.58
    assert credible < 0.51


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: NormalModel(weight=0), "weight"),
        (lambda: NormalModel().conformal([[1, 2]], [1]), "shape"),
        (lambda: conformal_from_draws([[0.0]], [[0.0], [0.0]]), "draws"),
        (lambda: conformal_from_draws([[np.nan]], [[0.0]]), "NaN"),
    ],
)
def test_bad_input_is_refused_with_its_cause(call, message):
    with pytest.raises(InputError, match=message):
        call()

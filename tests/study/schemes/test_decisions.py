"""The promise of the score `precision`: its p-value, its table, and whole studies."""

from functools import cache
from itertools import combinations, product
from math import exp

import numpy as np
import pytest
from scipy.special import expit, logit, ndtr
from scipy.stats import binom

import fedcredal as fc
from fedcredal.experiments.consortium import SeededNoise
from fedcredal.privacy import learn_then_test
from fedcredal.privacy.learn_then_test import p_value
from fedcredal.privacy.noise import rate_of
from fedcredal.privacy.pool_noise import PoolNoise
from fedcredal.server.members import highest
from fedcredal.study.schemes import bands
from fedcredal.study.schemes.bands import BandCounts
from fedcredal.study.schemes.scheme import Size

STUDIES = 2000
ABSTAIN = {"classes": ["a", "b", "c"], "alpha": 0.1}
RARE = {
    "classes": ["well", "ill"],
    "per_class": {"well": 0.01, "ill": 0.6},
    "class_shares": {"well": 0.94, "ill": 0.06},
}


def study_of(keys):
    return fc.Study(**{"score": "precision", "epsilon": 1} | keys)


@pytest.mark.parametrize(("alpha", "rate", "draws"), [(0.2, 1.0, 1), (0.6, 1.5, 2)])
def test_the_p_value_is_valid_and_not_far_from_exact(alpha, rate, draws):
    """Every outcome is enumerated. Noise beyond 12 a draw is left out, and counted as a pass."""
    one = np.tanh(rate / 2) * np.exp(-rate * np.abs(np.arange(-12, 13)))
    law = np.convolve(one, one) if draws == 2 else one
    noise, most = PoolNoise(2, ((rate, draws),)), 40
    counts = range(-(len(law) // 2), most + len(law) // 2 + 1)
    table = np.array([[p_value(w, r, alpha, noise, 1, 0.002) for r in counts] for w in counts])
    levels, largest = np.array([0.005, 0.02, 0.05, 0.1, 0.3]), 0.0
    for answers, error in product((0, 1, 3, 10, 25, most), (alpha, alpha + 0.1)):
        chances = np.zeros_like(table)
        for wrong in range(answers + 1):
            cells = chances[wrong:, answers - wrong :][: len(law), : len(law)]
            cells += binom.pmf(wrong, answers, error) * np.outer(law, law)
        passes = np.array([1 - chances[table > level].sum() for level in levels])
        assert (passes <= levels).all(), (answers, error)
        largest = max(largest, passes[3])
    assert largest > 0.06


def test_a_candidate_that_fails_hands_nothing_on():
    def threshold(*p_values):
        stakes, candidates = np.array([0.04, 0.06, 0]), np.array([0.9, 0.8, 0.7])
        return learn_then_test.Tested.of(0.1, candidates, stakes, np.array(p_values)).threshold(0.1)

    assert threshold(0.03, 0.09, 0.09) == 0.7
    assert threshold(0.05, 0.05, 0.09) == 0.8
    assert threshold(0.05, 0.09, 0.001) == np.inf


def test_the_hull_takes_no_cut_off_that_failed_at_a_member():
    stakes, candidates = np.array([0.05, 0.0, 0.05]), np.array([0.9, 0.8, 0.7])
    members = [
        learn_then_test.Tested.of(0.1, candidates, stakes, np.array(p_values))
        for p_values in ([0.01, 0.01, 0.9], [0.01, 0.9, 0.01])
    ]
    assert [member.threshold(0.1) for member in members] == [0.8, 0.7]
    assert highest(members).threshold(0.1) == 0.9


class Silent:
    """Adds nothing, and notes what was asked for."""

    def laplace(self, rate, size):
        self.asked = rate, size
        return np.zeros(size, dtype=np.int64)


@pytest.mark.parametrize("keys", [ABSTAIN, RARE, RARE | {"groups": ["x", "y"]}])
def test_replacing_a_row_changes_no_tables_chance_by_more_than_epsilon_allows(keys):
    """Under Laplace noise in every count, the largest ratio is exp(rate times the distance)."""
    scheme, size, noise = study_of(keys).scheme, Size(10**6, 1.0), Silent()
    rows = product([0, *scheme.edges[::5], 0.5, 1, np.nan], range(-1, 4 if "groups" in keys else 2))
    draw = scheme.method(size, size).draw
    tables = [draw(np.array([[0.3, 0], [0.9, 1], row]), noise).table for row in rows]
    distance = max(np.abs(one - other).sum() for one, other in combinations(tables, 2))
    rate, noised = noise.asked
    assert noised == tables[0].size
    assert exp(0.99) < exp(rate * distance) <= exp(1)


def thresholds(scheme, members, generator):
    """One study at epsilon = 1. Each member lists sites: (rows, cells' chances, noise draws)."""
    noise, contours = SeededNoise(generator), []
    for sites in members:
        parts = []
        for rows, cells, draws in sites:
            counts = generator.multinomial(rows, cells.ravel())
            counts += sum(noise.laplace(rate_of(1), cells.size) for _ in range(draws))
            body = BandCounts(edges=scheme.edges, counts=counts.reshape(cells.shape).tolist())
            parts.append((body, Size.of_draws(rows, [1.0] * draws)))
        contours.append(scheme.combine(parts))
    return [highest(each).thresholds[0] for each in zip(*contours, strict=True)]


def wrong_too_often(scheme, found, sites):
    """Whether any promise is broken in the population of these sites together."""
    cells = sum(rows * cells for rows, cells, _ in sites).reshape(-1, 2, len(scheme.edges) + 1)
    middles = np.convolve([0, *scheme.edges, 1], [0.5, 0.5], "valid")
    for (table, promise), threshold in zip(product(cells, scheme.promises), found, strict=True):
        low = (1 - middles > threshold) & ("low" in promise.tails)
        high = (middles > threshold) & ("high" in promise.tails)
        wrong = table[1, low].sum() + table[0, high].sum()
        if wrong > promise.alpha * table[:, low | high].sum():
            return True
    return False


def broken(scheme, members, studies=STUDIES):
    generator = np.random.default_rng(0)
    found = (thresholds(scheme, members, generator) for _ in range(studies))
    return sum(any(wrong_too_often(scheme, each, sites) for sites in members) for each in found)


def population(scheme, rates, groups=1):
    """Equally likely bands, in each of which the second list has the share in `rates`."""
    rates = np.broadcast_to(rates, len(scheme.edges) + 1)
    cells = np.tile([1 - rates, rates], (groups, 1))
    return cells / cells.sum()


def barely_too_wrong():
    """Every cut-off is bad, by as little as can be, at the second of two sites."""
    scheme = study_of(ABSTAIN).scheme
    return scheme, [[(10**5, population(scheme, 1), 0)], [(600, population(scheme, 0.8999), 1)]]


def worst_where_surest():
    """The error rate is barely too high at each start, and lower in between."""
    scheme = study_of(ABSTAIN).scheme
    errors = np.full(len(scheme.edges) + 1, 0.3)
    errors[:3] = 0.1001, 0.0, 0.2001
    return scheme, [[(900, population(scheme, 1 - errors[::-1]), 1)]]


def two_targets_in_two_groups():
    keys = {"classes": ["well", "ill"], "per_class": {"well": 0.1, "ill": 0.3}}
    scheme = study_of(keys | {"groups": ["x", "y"]}).scheme
    low = np.array([*scheme.edges, 1]) <= 1 - scheme.promises[0].candidates[-1]
    return scheme, [[(1500, population(scheme, np.where(low, 0.1001, 0.6999), groups=2), 1)]]


def a_pool_of_unlike_sites():
    """Their sizes are fixed, which the proof does not cover."""
    scheme = study_of(ABSTAIN).scheme
    return scheme, [[(900, population(scheme, 1), 1), (300, population(scheme, 0.5999), 1)]]


@pytest.fixture(autouse=True)
def remembered_p_values(monkeypatch):
    monkeypatch.setattr(bands, "p_value", cache(p_value))


@pytest.mark.slow
@pytest.mark.parametrize(
    "setting",
    [barely_too_wrong, worst_where_surest, two_targets_in_two_groups, a_pool_of_unlike_sites],
)
def test_the_promise_is_broken_no_more_often_than_the_confidence_allows(setting):
    """The false-alarm rate is at most 1 in 1,000. The lower bound shows that the test bites."""
    assert STUDIES / 50 < broken(*setting()) <= binom.isf(0.001, STUDIES, 0.1)


def test_the_promise_is_broken_without_the_margin_for_noise(monkeypatch):
    def as_if_exact(wrong, right, alpha, *_):
        return binom.cdf(wrong, max(wrong + right, 0), alpha)

    monkeypatch.setattr(bands, "p_value", as_if_exact)
    scheme, members = barely_too_wrong()
    assert broken(scheme, members[1:], 300) > binom.isf(0.001, 300, 0.1)


def rare_outcome(scheme):
    """A calibrated model with an AUC of 0.9, for an outcome of 6%."""
    gap, odds = 1.812, logit([0, *scheme.edges, 1]) - logit(0.06)
    return np.diff([0.94 * ndtr(odds / gap + gap / 2), 0.06 * ndtr(odds / gap - gap / 2)])


def ruled_out_nobody(rows, studies):
    scheme, generator = study_of(RARE).scheme, np.random.default_rng(0)
    members = [[(rows, rare_outcome(scheme), 2)]]
    return np.mean([thresholds(scheme, members, generator)[0] == np.inf for _ in range(studies)])


@pytest.mark.slow
def test_a_rare_outcome_with_keepers_seldom_rules_out_nobody():
    """It is about 1% of studies, so 4% of 200 is a false alarm about once in 1,000."""
    assert study_of(RARE).scheme.forecast(Size.of_draws(10_000, [1, 1])).useful
    assert ruled_out_nobody(10_000, 200) < 0.04


@pytest.mark.slow
def test_the_forecast_refuses_a_size_that_mostly_decides_nothing():
    scheme, size = study_of(RARE).scheme, Size.of_draws(2500, [1, 1])
    assert ruled_out_nobody(size.rows, 100) > 0.5
    assert scheme.forecast(size) is None
    assert scheme.method(Size(size.rows, 1), size) is None


def test_an_over_confident_model_still_gets_to_answer():
    """It claims log odds that are 2.5 times the true ones."""
    scheme, generator = study_of(ABSTAIN | {"alpha": 0.05}).scheme, np.random.default_rng(0)
    odds = generator.normal(1.5, 2, 10**5)
    places = np.searchsorted(scheme.edges, expit(2.5 * odds))
    cells = [np.bincount(places, expit(sign * odds), len(scheme.edges) + 1) for sign in (-1, 1)]
    members = [[(4000, np.array(cells) / len(odds), 1)]]
    assert np.isfinite([thresholds(scheme, members, generator) for _ in range(40)]).mean() > 0.9

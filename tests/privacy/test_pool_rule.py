"""Exact checks of a pool, whose sites differ. The noise is enumerated, not drawn."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cache, reduce
from itertools import product
from math import exp

import numpy as np
import pytest
from scipy.stats import multinomial

from fedcredal.experiments.consortium import SeededNoise
from fedcredal.privacy.noise import Histogram, rate_of
from fedcredal.privacy.pool_noise import PoolNoise
from fedcredal.privacy.pool_rule import PoolRule
from tests.privacy.laws import assert_follows, bags, worst_delta

CELLS = 3
"""Cell 0 has the highest scores. A rule that passes k knots misses the cells 0 to k - 1."""


def laplace(rate, reach):
    weights = np.exp(-rate * np.abs(np.arange(-reach, reach + 1)))
    return weights / weights.sum()


@cache
def noise_law(rates):
    """Every vector of summed noise, and its chance. Tails below 1e-9 are left out."""
    one = reduce(np.convolve, (laplace(rate, int(21 / rate)) for rate in rates), np.ones(1))
    values = np.arange(len(one)) - len(one) // 2
    chances = reduce(np.multiply.outer, [one] * CELLS).ravel()
    kept = chances > 1e-13
    return np.array(list(product(values, repeat=CELLS)))[kept], chances[kept]


def counts_law(sites):
    """The summed counts of sites, each given as (rows, the chance of each cell)."""
    law = {(0,) * CELLS: 1.0}
    for rows, chances in sites:
        splits = [split for split in product(range(rows + 1), repeat=CELLS) if sum(split) == rows]
        summed = defaultdict(float)
        for split, chance in zip(splits, multinomial.pmf(splits, rows, chances), strict=True):
            for before, earlier in law.items() if chance else ():
                summed[tuple(np.add(before, split))] += earlier * chance
        law = summed
    return law


def rule_for(rates, share=None, kind=PoolRule):
    return kind(PoolNoise(CELLS, tuple((rate, 1) for rate in rates), share))


def passes(rates, counts, passed):
    """The chance of passing 0, 1 and 2 knots."""
    values, chances = noise_law(rates)
    return np.bincount(passed(values + counts).sum(axis=1), chances, CELLS)


def miss_rate(sites, rates, passed):
    """For a new row from a site that is picked in proportion to its rows."""
    mixture = sum(rows * np.array(chances) for rows, chances in sites) / sum(n for n, _ in sites)
    above = np.append(0, np.cumsum(mixture)[:-1])
    return sum(p * passes(rates, counts, passed) @ above for counts, p in counts_law(sites).items())


POOLS = [
    [(4, (1, 0, 0)), (8, (0, 0, 1))],
    [(3, (0.6, 0.3, 0.1)), (9, (0.1, 0.1, 0.8))],
    [(1, (0, 1, 0)), (5, (0.3, 0, 0.7)), (6, (0, 0.4, 0.6))],
    [(6, (0, 0.16, 0.84)), (6, (0, 0, 1))],
]
RATES = [(), (2.0, 2.0), (1.2, 3.0)]


def worst_excess(kind=PoolRule, slack=0, rates=RATES):
    """The most that the miss rate exceeds alpha. `slack` rows are taken from the highest cell."""
    excess = []
    for site_rates, sites, alpha in product(rates, POOLS, (0.02, 0.25, 0.45)):
        rule = rule_for(site_rates, kind=kind)

        def passed(counts, rule=rule, alpha=alpha):
            return rule.levels(counts + np.array([-slack, 0, slack]), 12) <= alpha

        excess.append(miss_rate(sites, site_rates, passed) - alpha)
    return max(excess)


@pytest.mark.slow
def test_a_pool_of_sites_that_differ_is_covered():
    assert worst_excess() <= 0


def test_it_is_not_without_the_row_of_slack():
    assert worst_excess(slack=1, rates=[()]) > 0.005


def test_it_is_not_without_the_margin_for_noise():
    class Trusting(PoolRule):
        def misses(self, bar):
            return bar

    rule, rates = rule_for((0.6,), kind=Trusting), (0.6,)
    sites = [(1, (0, 1, 0)), (11, (0.1, 0, 0.9))]
    assert miss_rate(sites, rates, lambda counts: rule.levels(counts, 12) <= 0.01) > 0.01
    rule = rule_for(rates)
    assert miss_rate(sites, rates, lambda counts: rule.levels(counts, 12) <= 0.01) <= 0.01


@pytest.mark.parametrize("rates", [(1.5, 1.5), (0.9, 3.0)])
@pytest.mark.slow
def test_the_tabulated_law_bounds_the_enumerated_one_closely(rates):
    noise, (values, chances) = rule_for(rates).noise, noise_law(rates)
    errors = rule_for(rates).estimates(values, 0)
    for k in range(CELLS - 1):
        for shift, compare in ((1, np.less_equal), (3, np.greater_equal)):
            exact = [
                chances[errors[:, k] < x + shift * noise.step - 1e-9].sum() for x in noise.points
            ]
            assert compare(np.array(exact) + (shift - 2) * 1e-7, noise.chances[k]).all()


def stratum_miss_rate(rule, rates, bag):
    """Given the stratum's rows with the new one, which is equally likely to be each of them.

    The pool counted another row in its place, which may be in any cell, or not of the stratum.
    """
    counts, missed = np.bincount(bag, minlength=CELLS), 0.0
    for cell in np.flatnonzero(counts):
        others = counts - np.eye(CELLS, dtype=int)[cell]
        tables = [others, *(others + np.eye(CELLS, dtype=int))]
        missed += counts[cell] * max(
            passes(rates, t, rule.passed)[cell + 1 :].sum() for t in tables
        )
    return missed / len(bag)


def worst_stratum(rates, alpha, sizes=(1, 2, 3, 5, 8, 13)):
    rule = rule_for(rates, alpha)
    return max(
        stratum_miss_rate(rule, rates, b) for size in sizes for b in bags(range(CELLS), size)
    )


@pytest.mark.parametrize(("rates", "alpha"), [((), 0.3), ((1.2,), 0.3), ((2.0, 2.0), 0.4)])
@pytest.mark.slow
def test_a_stratum_is_covered_however_few_rows_it_has(rates, alpha):
    assert 0.3 * alpha < worst_stratum(rates, alpha) <= alpha


def worst_at_the_top(rule, rate, most=60):
    """A stratum's highest miss rate, if its rows lie above the highest knot or below the lowest."""
    return max(
        above / size * passes((rate,), [above - 1, 0, size - above + 1], rule.passed)[1:].sum()
        for size in range(4, most, 4)
        for above in range(1, size // 2 + 2)
    )


@pytest.mark.slow
def test_the_margin_pays_for_the_highest_knots_bonus_and_has_to():
    rule, free = rule_for((1.0,), 0.2), rule_for((1.0,), 0.2)
    vars(free)["gate"] = (rule.gate[0], 0.0)
    assert worst_at_the_top(rule, 1.0) <= 0.2 < worst_at_the_top(free, 1.0)


@pytest.mark.parametrize("bar", [0.5, 2.0, 9.0])
def test_most_misses_bounds_every_way_to_lay_out_the_rows_closely(bar):
    rule, (values, chances) = rule_for((1.2,), 0.3), noise_law((1.2,))
    errors = np.cumsum(values, axis=1)[:, :-1] - 0.3 * values.sum(axis=1, keepdims=True)
    counts = np.arange(0, 16, 0.05)
    first, second = (
        np.array([chances[at_knot <= bar + bonus - count].sum() for count in counts])
        for at_knot, bonus in zip(errors.T, rule.bonuses, strict=True)
    )
    missed = np.triu((counts * first)[:, None] + (counts - counts[:, None]) * second).max()
    assert missed <= rule.most_misses(bar) <= missed + 0.25


def test_a_nearly_absent_stratum_is_not_without_the_gate_and_its_margin(monkeypatch):
    assert worst_stratum((0.8,), 0.01, sizes=(1, 2)) <= 0.01
    monkeypatch.setattr(PoolRule, "gate", (0.0, 0.0))
    assert worst_stratum((0.8,), 0.01, sizes=(1, 2)) > 0.01


def chance_short(sites, rates, alpha, passed):
    mixture = sum(rows * np.array(chances) for rows, chances in sites) / sum(n for n, _ in sites)
    short = np.append(0, np.cumsum(mixture)[:-1]) > alpha
    return sum(p * passes(rates, counts, passed) @ short for counts, p in counts_law(sites).items())


@pytest.mark.parametrize("rates", [(), (1.5, 1.5)])
@pytest.mark.slow
def test_with_confidence_a_pool_is_seldom_short_and_without_it_often(rates):
    rule, found = rule_for(rates), []
    for high, low in ((0.41, 0.41), (0.7, 0.12), (0.82, 0)):
        sites = [(12, (0, high, 1 - high)), (12, (low, 0, 1 - low))]
        found.append(chance_short(sites, rates, 0.4, lambda c: rule.confident(c, 24, 0.4, 0.9)))
        assert chance_short(sites, rates, 0.4, lambda c: rule.levels(c, 24) <= 0.4) > 0.1
    assert 0.02 < max(found) <= 0.1


@dataclass(frozen=True)
class Rate:
    """Stands in for the noise, to learn which rate a histogram asks for."""

    asked: list

    def laplace(self, rate, size):
        self.asked.append(rate)
        return np.zeros(size, dtype=np.int64)


@pytest.mark.parametrize("cells", [1, 2, 3])
def test_a_histogram_is_private_and_would_not_be_with_less_noise(cells):
    """A row may be in any cell, or in none. Counts far out are merged, which can only hide a leak
    that is also there at the edge."""

    def law(rows):
        counts = Histogram(cells, 1.0)(np.array(rows), noise := Rate([]))
        ratio, values = exp(-noise.asked[0]), np.arange(-3, 7)
        ends = np.where((values == -3) | (values == 6), 1, 1 - ratio)
        return reduce(
            np.multiply.outer, [ends * ratio ** abs(values - c) / (1 + ratio) for c in counts]
        )

    assert worst_delta(law, range(-1, cells), 3, 1.0) < 1e-12
    assert worst_delta(law, range(-1, cells), 3, 0.95) > 1e-3


def test_a_histograms_draws_follow_that_law():
    noise, one = SeededNoise(0), laplace(rate_of(2.0), 40)
    draws = [tuple(Histogram(2, 2.0)(np.array([0, 0, 1, -1]), noise)) for _ in range(4000)]
    assert_follows(draws, {(a - 38, b - 39): p for (a, b), p in np.ndenumerate(np.outer(one, one))})

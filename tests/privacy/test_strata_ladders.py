"""Exact checks of the release for strata, with three classes."""

from fractions import Fraction
from functools import reduce

import numpy as np
import pytest

from fedcredal.conformal.contour import exact_contour
from fedcredal.experiments.consortium import SeededNoise
from fedcredal.privacy.allotment import stratum_target
from fedcredal.privacy.ladder import Rung
from fedcredal.privacy.scan import Offsets, Scan
from fedcredal.privacy.strata_ladders import StrataLadders, StratumLadder, StratumRung
from tests.privacy.laws import assert_follows, bags, class_law, worst_delta

KNOTS = (0.0, 1.0, 2.0)
CELLS = (-0.5, 0.5, 1.5, 2.5)
ROWS = tuple((label, score) for label in range(3) for score in CELLS)


def class_rung(share, offsets, rate, target, floor=-12):
    scan = Scan(rate, floor, 999, unit=share.denominator)
    return StratumRung(share, offsets, Rung(float(share), target, scan))


def ladders_of(*rungs):
    return StrataLadders((StratumLadder(np.array(KNOTS), rungs),) * 3)


def joint_law(rung, rows):
    by_class = [tuple(sorted(s for c, s in rows if c == label)) for label in range(3)]
    return reduce(np.multiply.outer, [class_law(rung, KNOTS, scores) for scores in by_class])


def delta_at(epsilon, rung):
    return worst_delta(lambda rows: joint_law(rung, rows), ROWS, 4, epsilon)


RUNGS = [
    class_rung(Fraction(1, 4), Offsets(0.3, 0.3), 0.2, 2),
    class_rung(Fraction(1, 4), Offsets(0.3, 0.3), 0.2, 4, floor=-1),
    class_rung(Fraction(1, 4), Offsets(0.2, 0.5), 0.2, 8),
    class_rung(Fraction(2, 3), Offsets(0.3, 0.4), 0.4, 1),
    class_rung(Fraction(1, 4), Offsets(0.4, 0.3, a=9), 0.2, -6),
]


@pytest.mark.parametrize("rung", RUNGS)
def test_a_row_may_change_its_score_and_its_class_within_epsilon_and_delta(rung):
    ladders = ladders_of(rung)
    assert delta_at(ladders.epsilon, rung) <= ladders.delta + 1e-12


@pytest.mark.slow
@pytest.mark.parametrize(
    "broken",
    [
        class_rung(Fraction(1, 4), Offsets(0.45, 0.3), 0.2, 2),
        class_rung(Fraction(1, 4), Offsets(0.3, 0.45), 0.2, 2),
        class_rung(Fraction(1, 4), Offsets(0.3, 0.3), 0.45, -2),
    ],
)
def test_the_enumeration_catches_too_little_noise(broken):
    assert delta_at(ladders_of(RUNGS[0]).epsilon, broken) > 1e-6


@pytest.mark.slow
def test_the_real_code_follows_the_law_with_independent_classes():
    rows, noise = ((0, 0.5), (2, 1.5), (0, -0.5), (2, -0.5), (0, 0.5)), SeededNoise(0)
    ladders = ladders_of(RUNGS[0])
    thresholds, table = np.array([*KNOTS, np.inf]), np.array(rows)[:, ::-1]
    law = {tuple(thresholds[list(at)]): p for at, p in np.ndenumerate(joint_law(RUNGS[0], rows))}
    draws = [tuple(c.thresholds[0] for c in ladders(table, noise)) for _ in range(5000)]
    assert_follows(draws, law)


def targeted(offsets, raised=0):
    share = Fraction(1, 4)
    return class_rung(share, offsets, 2.0, stratum_target(share, offsets) + raised)


def worst_miss_rate(rung):
    thresholds, worst = np.array([*KNOTS, np.inf]), 0.0
    for size in range(1, 9):
        for bag in bags(CELLS, size):
            laws = [class_law(rung, KNOTS, bag[:k] + bag[k + 1 :]) for k in range(size)]
            misses = [law[score > thresholds].sum() for score, law in zip(bag, laws, strict=True)]
            worst = max(worst, np.mean(misses))
    return worst


def test_coverage_holds_for_a_class_of_any_size_and_fails_with_a_higher_target():
    assert worst_miss_rate(targeted(Offsets(1.0, 1.0))) <= 0.25
    assert worst_miss_rate(targeted(Offsets(1.0, 1.0), raised=3)) > 0.25


def test_a_superset_holds_for_a_class_of_any_size_and_fails_with_a_higher_target():
    def chance_below_exact(rung):
        thresholds = np.array([*KNOTS, np.inf])
        return max(
            class_law(rung, KNOTS, bag)[thresholds < exact_contour(bag).threshold(0.25)].sum()
            for size in range(10)
            for bag in bags(CELLS, size)
        )

    assert chance_below_exact(targeted(Offsets(1.0, 1.0, a=5))) == 0
    assert chance_below_exact(targeted(Offsets(1.0, 1.0, a=5), raised=1)) > 0


def test_several_levels_add_up_their_costs():
    one = ladders_of(RUNGS[4])
    two = ladders_of(RUNGS[4], RUNGS[4])
    assert (two.epsilon, two.delta) == (2 * one.epsilon, 2 * one.delta)


@pytest.mark.parametrize(
    "listed", [(RUNGS[2],), (RUNGS[4],), (RUNGS[0], RUNGS[3]), (RUNGS[4], RUNGS[1])]
)
def test_strata_may_differ_and_rows_may_be_in_none(listed):
    ladders = StrataLadders(tuple(StratumLadder(np.array(KNOTS), (rung,)) for rung in listed))

    def law(rows):
        by_class = [tuple(sorted(s for c, s in rows if c == k)) for k in range(len(listed))]
        return reduce(np.multiply.outer, map(class_law, listed, [KNOTS] * 2, by_class))

    assert worst_delta(law, ROWS, 4, ladders.epsilon) <= ladders.delta + 1e-12
    assert worst_delta(law, ROWS, 4, 0.6 * ladders.epsilon) > 1e-6


def test_one_listed_class_costs_less_than_all():
    alone = StrataLadders((StratumLadder(np.array(KNOTS), (RUNGS[2],)),))
    assert alone.epsilon < 0.96 * ladders_of(RUNGS[2]).epsilon

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedcredal.conformal.contour import envelope, exact_contour, lift
from fedcredal.conformal.grid import Grid

bags = st.lists(st.integers(0, 30), min_size=1, max_size=60)
POINTS = np.arange(-1, 32, 0.5)


@given(bags)
def test_the_exact_contour_counts_scores_at_least_as_large(scores):
    expected = [(1 + sum(s >= point for s in scores)) / (len(scores) + 1) for point in POINTS]
    assert exact_contour(scores)(POINTS).tolist() == expected


@given(bags, st.integers(1, 99))
def test_the_region_is_where_the_contour_exceeds_alpha_and_misses_at_most_alpha(scores, percent):
    alpha, contour = percent / 100, exact_contour(scores)
    assert ((contour(POINTS) > alpha) == (contour.threshold(alpha) >= POINTS)).all()
    assert exact_contour(scores, [alpha]).threshold(alpha) == contour.threshold(alpha)
    misses = sum(
        score > exact_contour(scores[:k] + scores[k + 1 :]).threshold(alpha)
        for k, score in enumerate(scores)
    )
    assert Fraction(misses, len(scores)) <= Fraction(percent, 100)


@given(st.lists(st.tuples(bags, st.sets(st.integers(1, 19), min_size=1)), min_size=1, max_size=4))
def test_the_envelope_is_the_pointwise_maximum(sites):
    contours = [exact_contour(scores, [k / 20 for k in sorted(ks)]) for scores, ks in sites]
    highest = envelope(contours)
    assert (highest(POINTS) == np.max([contour(POINTS) for contour in contours], axis=0)).all()
    for alpha in np.arange(1, 40) / 40:
        assert highest.threshold(alpha) == max(contour.threshold(alpha) for contour in contours)


def test_lifting_raises_every_least_score_outcome_and_no_other():
    lifted = lift(np.array([[0.5, 0.5, 0.4]]), np.array([[1.0, 1.0, 2.0]]))
    assert lifted.tolist() == [[1, 1, 0.4]]


@pytest.mark.parametrize("domain", ["unit", "positive", "signed", "penalised"])
@pytest.mark.parametrize("size", [256, 257, 4095, 100_000])
def test_a_grid_rises_and_keeps_within_its_size(domain, size):
    knots = Grid(domain, size).knots
    assert 0.9 * size < len(knots) <= size
    assert (np.diff(knots) > 0).all()
    assert 0 in knots

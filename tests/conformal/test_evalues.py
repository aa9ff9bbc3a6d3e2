from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedcredal.conformal.class_scores import LogLoss
from fedcredal.conformal.contour import EValueContour, clipped_losses

levels = st.sampled_from([0.05, 0.1, 0.25, 0.4, 0.9])
caps = st.sampled_from([None, 3.0])
sites = st.tuples(st.floats(0, 100), st.integers(1, 200))


@given(st.lists(st.integers(-1, 9), min_size=2, max_size=12), caps)
def test_the_reciprocal_of_a_small_contour_value_is_an_e_value(bag, cap):
    values = np.array(
        [
            EValueContour.of(clipped_losses(np.delete(bag, i), cap).sum(), len(bag) - 1, cap)(loss)
            for i, loss in enumerate(bag)
        ]
    )
    assert ((values < 1) / values).mean() <= 1 + 1e-12


@given(sites, levels)
def test_the_threshold_is_the_bb_predictors(site, alpha):
    total, rows = site
    room = Fraction(str(alpha)) * (rows + 1) - 1
    expected = total / float(room) if room > 0 else np.inf
    assert EValueContour.of(total, rows).threshold(alpha) == pytest.approx(expected)


@given(st.lists(sites, min_size=1, max_size=6), levels, caps)
def test_the_highest_contour_is_the_maximum_and_its_threshold_is_exact(drawn, alpha, cap):
    contours = [EValueContour.of(*site, cap) for site in drawn]
    highest, losses = EValueContour.highest(contours), np.geomspace(1e-3, 1e3, 50)
    assert (highest(losses) == np.max([contour(losses) for contour in contours], axis=0)).all()
    threshold = highest.threshold(alpha)
    assert threshold == max(contour.threshold(alpha) for contour in contours)
    assert highest(threshold) > alpha
    assert threshold == np.inf or highest(np.nextafter(threshold, np.inf)) <= alpha


def test_a_threshold_above_the_cap_means_everything():
    assert EValueContour.of(50, 99, cap=6).threshold(0.1) == pytest.approx(50 / 9)
    assert EValueContour.of(50, 99, cap=5).threshold(0.1) == np.inf


def test_the_log_loss_is_finite_and_never_negative():
    outputs = np.array([[1.004, 0.0], [0.5, 0.5]])
    assert LogLoss(classes=()).of(outputs, np.array([0, 1])).tolist() == [0, np.log(2)]
    assert 700 < LogLoss(classes=()).every(outputs)[0, 1] < 710

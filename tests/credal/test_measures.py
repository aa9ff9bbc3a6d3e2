from dataclasses import astuple
from math import log

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings

import fedcredal as fc
from fedcredal.credal.measures import uncertainty
from tests.credal import brute_force as brute


@settings(max_examples=60)
@given(brute.contour_sets())
@pytest.mark.slow
def test_closed_forms_equal_the_mobius_transform_and_the_entropy_program(contours):
    measures, events = uncertainty(contours), brute.events(contours.shape[1])
    for row, contour in enumerate(contours):
        points = brute.vertices([contour])
        lower = {frozenset(e): points[:, e].sum(axis=1).min() for e in events}
        mobius = {a: sum((-1) ** len(a - b) * lower[b] for b in lower if b <= a) for a in lower}
        hartley = sum(mass * log(len(a)) for a, mass in mobius.items() if a)
        gap = max(np.ptp(points[:, e].sum(axis=1)) for e in events)
        p = cp.Variable(len(contour), nonneg=True)
        limits = [cp.sum(p[e]) <= contour[e].max() for e in events if e]
        total = cp.Problem(cp.Maximize(cp.sum(cp.entr(p))), [cp.sum(p) == 1, *limits]).solve()
        expected = pytest.approx([total, hartley, total - hartley, gap], abs=1e-5)
        assert [values[row] for values in astuple(measures)] == expected
        assert list(astuple(fc.CredalSet(contour).uncertainty())) == expected


def test_wide_contours_get_the_same_measures_as_narrow_ones():
    narrow = np.random.default_rng(0).random((5000, 6)) ** 3
    narrow[:, 2] = 1
    wide = np.pad(narrow, ((0, 0), (0, 100)))
    assert np.allclose(astuple(uncertainty(wide)), astuple(uncertainty(narrow)))

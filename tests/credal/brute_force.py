"""Credal sets from their definition, by listing every event and every order of preference."""

from itertools import combinations, permutations

import numpy as np
from hypothesis import strategies as st
from scipy.optimize import linprog


@st.composite
def contour_sets(draw, most_sets=3, most_outcomes=5):
    """Consonant contours on a coarse scale, so that ties and zeros are common."""
    outcomes = draw(st.integers(1, most_outcomes))
    row = st.lists(st.integers(0, 10), min_size=outcomes, max_size=outcomes)
    contours = np.array(draw(st.lists(row, min_size=1, max_size=most_sets))) / 10
    for contour in contours:
        contour[draw(st.integers(0, outcomes - 1))] = 1
    return contours


def events(outcomes):
    return [list(e) for size in range(outcomes + 1) for e in combinations(range(outcomes), size)]


def vertices(contours):
    found = set()
    for contour in contours:
        for order in permutations(range(len(contour))):
            upper = [max(contour[list(order[:k])], default=0) for k in range(len(order) + 1)]
            found.add(tuple(np.diff(upper)[np.argsort(order)].round(12)))
    return np.array(sorted(found))


def distance(points, target):
    """How far `target` is from the convex hull of `points`."""
    if not len(points):
        return np.inf
    below = np.column_stack([-points.T, -np.ones(len(target))])
    ones = [[*np.ones(len(points)), 0]]
    return linprog([*np.zeros(len(points)), 1], below, -target, ones, [1]).fun


def as_set(points):
    return {tuple(point) for point in np.round(points, 9) + 0.0}

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from fedcredal import InputError
from fedcredal.conformal.regions import hausdorff, level_set

points = st.lists(st.tuples(st.integers(-9, 9), st.integers(-9, 9)), min_size=1, max_size=8)


@given(points, points)
def test_the_hausdorff_distance_follows_its_definition(first, second):
    gaps = np.linalg.norm(np.array(first)[:, None] - np.array(second), axis=2)
    assert hausdorff(first, second) == pytest.approx(max(gaps.min(0).max(), gaps.min(1).max()))


def test_an_empty_region_is_infinitely_far_from_any_other():
    assert (hausdorff([], []), hausdorff([], [1])) == (0, np.inf)


def test_a_normal_level_set_is_the_central_interval():
    grid = np.linspace(-3, 3, 6001)
    density = stats.norm.pdf(grid)
    inside = grid[level_set(density, density / 1000, 0.1)]
    assert inside[[0, -1]] == pytest.approx(stats.norm.interval(0.9), abs=2e-3)


def test_ties_stay_together_and_an_exact_total_is_enough():
    assert level_set([2, 2, 1], [0.4, 0.4, 0.2], 0.7).tolist() == [True, True, False]
    assert level_set([3, 2, 1], [0.7, 0.2, 0.1], 0.1).tolist() == [True, True, False]


def test_a_narrow_grid_and_densities_in_place_of_masses_are_refused():
    with pytest.raises(InputError, match="widen"):
        level_set([1, 1], [0.3, 0.3], 0.1)
    with pytest.raises(InputError, match="probabilities"):
        level_set([3, 1], [3, 1], 0.1)

from itertools import combinations_with_replacement

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedcredal import CredalSet, InputError
from fedcredal.conformal.full import Transducer, full_conformal, product_grid


def to_median(others, outcome):
    return np.abs(np.median(others, axis=0) - outcome).sum()


def to_first(others, outcome):
    """Reads the order of the others, which must therefore be a fixed one."""
    return abs(others[0] - outcome)


@pytest.mark.parametrize("score", [to_median, to_first])
def test_no_bag_gives_small_p_values_to_too_many_of_its_members(score):
    for bag in combinations_with_replacement([0.1, 0.2, 0.3, 0.7], 5):
        p_values = np.array(
            [
                full_conformal(np.roll(bag, -i)[1:], [bag[i]], score).p_values[0]
                for i in range(len(bag))
            ]
        )
        assert all((p_values <= k / 5).sum() <= k for k in range(5))


def test_distinct_scores_give_each_rank_once():
    bag = np.array([0.0, 1.0, 3.0, 7.0, 20.0])
    gap = lambda others, outcome: abs(others.mean() - outcome)  # noqa: E731
    found = [full_conformal(np.delete(bag, i), [bag[i]], gap).p_values[0] for i in range(5)]
    assert found == [0.4, 0.6, 0.8, 1.0, 0.2]


def test_a_refitted_regression_gives_an_interval_around_the_line():
    def residual(others, row):
        return abs(np.polyval(np.polyfit(*others.T, 1), row[0]) - row[1])

    x = np.arange(19.0)
    data = np.column_stack([x, 2 * x + np.cos(5 * x)])
    grid = product_grid([10], np.arange(15, 25.5, 0.5))
    assert grid[full_conformal(data, grid, residual).region(0.1), 1].tolist() == pytest.approx(
        [19, 19.5, 20, 20.5, 21]
    )


points = st.lists(st.tuples(st.integers(-3, 3), st.integers(-3, 3)), min_size=1, max_size=7)


@given(points, points, st.sampled_from([0.1, 0.25, 0.5, 0.75]))
def test_the_ihdr_of_the_lifted_credal_set_is_the_region(data, grid, alpha):
    found = full_conformal(data, grid, to_median)
    credal_set, region = CredalSet(found.contour()), found.region(alpha)
    if region.any():
        assert (credal_set.ihdr(alpha) == region).all()
        assert credal_set.lower(np.flatnonzero(region)) >= 1 - alpha - 1e-12
        for k in np.flatnonzero(region):
            assert credal_set.lower(set(np.flatnonzero(region)) - {k}) < 1 - alpha
    assert (CredalSet(found.contour("divide")).ihdr(alpha) >= region).all()


def test_lifting_changes_one_value_and_dividing_changes_all():
    found = Transducer(np.array([0.5, 0.5, 0.25]), np.array([2.0, 1.0, 0.0]))
    assert found.contour("lift").tolist() == [0.5, 1, 0.25]
    assert found.contour("divide").tolist() == [1, 1, 0.5]
    assert found.p_values.tolist() == [0.5, 0.5, 0.25]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: full_conformal([], [1], to_median), "rows"),
        (lambda: full_conformal([1, np.nan], [1], to_median), "row 1"),
        (lambda: full_conformal(np.ma.masked_equal([1, 2], 2), [1], to_median), "row 1"),
        (lambda: full_conformal(["a"], [1], to_median), "numbers"),
        (lambda: full_conformal([[1, 2]], [1, 2], to_median), "shape"),
        (lambda: full_conformal([1], [1], lambda *_: np.nan), "NaN"),
        (lambda: full_conformal([1, 2], [1], lambda others, y: others - y), "score"),
        (lambda: full_conformal([1], [1], to_median).region(90), "alpha"),
        (lambda: full_conformal([1], [1], to_median).contour("max"), "consonance"),
        (lambda: product_grid(*[range(1000)] * 3), "limit"),
        (
            lambda: full_conformal(
                pd.DataFrame({"a": [1], "b": [2]}), pd.DataFrame({"b": [2], "a": [1]}), to_median
            ),
            "columns",
        ),
    ],
)
def test_bad_input_is_refused_with_its_cause(call, message):
    with pytest.raises(InputError, match=message):
        call()

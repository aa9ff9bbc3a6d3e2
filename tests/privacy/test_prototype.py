from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedcredal.conformal.contour import exact_contour
from fedcredal.conformal.full import prototype_conformal
from fedcredal.conformal.prototype import distances, projected
from fedcredal.experiments.consortium import SeededNoise
from fedcredal.privacy.measurement import as_measurement
from fedcredal.privacy.prototype import Lattice, PrototypeSuperset, tuned_split, tuned_superset
from fedcredal.privacy.tuning import Tuning

TUNING = Tuning(2000, "positive", 0.1, 1.0, 1e-6, 1e-5)
coordinates = st.floats(-3, 3) | st.sampled_from([1e300, -1e300, 1.0, -1.0])
planar = st.lists(st.tuples(coordinates, coordinates), min_size=1, max_size=8).map(np.array)


class Extreme:
    """A law that always draws one vector, of the greatest length that it allows."""

    def __init__(self, vector):
        self.vector, self.bound = np.array(vector), np.linalg.norm(vector)

    def draw(self, noise):
        return self.vector


class Tightest:
    """The lowest contour that a ladder may release. It keeps the scores that it was given."""

    def __call__(self, scores, noise):
        self.scores = scores
        return exact_contour(scores)


@given(planar, st.sampled_from([1, 3, 2**14]))
def test_no_replacement_moves_the_sum_by_more_than_the_sensitivity(points, units):
    lattice = Lattice(1.5, 2, units)
    totals = np.array([lattice.total(point[None]) for point in np.vstack([points, -points])])
    assert np.linalg.norm(totals[:, None] - totals, axis=2).max() <= lattice.sensitivity
    assert (lattice.total(points) == totals[: len(points)].sum(axis=0)).all()


def test_the_sensitivity_counts_rounding_that_leaves_the_ball():
    lattice, corner = Lattice(1.0, 16, units=3), np.full((1, 16), 0.25)
    assert (
        2 * 3 + 1
        < np.linalg.norm(lattice.total(corner) - lattice.total(-corner))
        <= lattice.sensitivity
    )


@settings(max_examples=200)
@given(planar, st.tuples(st.integers(-9, 9), st.integers(-9, 9)), st.sampled_from([3, 30, 2**14]))
def test_the_worst_noise_still_dominates_the_full_conformal_contour(points, vector, units):
    mechanism = PrototypeSuperset(Lattice(2.0, 2, units), Extreme(vector), Tightest())
    centre, contour = mechanism(points, None)
    inside = projected(points, 2.0)
    grid = projected(np.vstack([inside, np.random.default_rng(0).normal(size=(400, 2))]), 2.0)
    assert np.linalg.norm(centre - inside.mean(axis=0)) <= mechanism.error(len(points))
    assert (contour(distances(grid, centre)) >= prototype_conformal(inside, grid).p_values).all()


def test_the_whole_margin_is_needed_when_the_centre_moves_towards_the_farthest_row():
    points, grid = np.append(np.zeros(999), 1.0)[:, None], np.linspace(-1.5, -0.5, 1001)[:, None]
    mechanism = PrototypeSuperset(Lattice(2.0, 1), Extreme([800_000]), Tightest())
    centre, contour = mechanism(points, None)
    released, exact = contour(distances(grid, centre)), prototype_conformal(points, grid).p_values
    assert (released >= exact).all()
    assert (released > exact).sum() <= 2


def test_the_ladder_sees_the_rows_only_through_their_distances_to_the_noisy_centre():
    mechanism, _ = tuned_superset(TUNING, Lattice(4.0, 2))
    spy, points = Tightest(), projected(np.random.default_rng(0).normal(size=(2000, 2)) * 2, 4.0)
    centre, _ = replace(mechanism, ladder=spy)(points, SeededNoise(0))
    noisy = mechanism.lattice.total(points) + mechanism.law.draw(SeededNoise(0))
    assert (centre == mechanism.lattice.mean(noisy, 2000)).all()
    assert (spy.scores == distances(points, centre)).all()


@pytest.mark.parametrize("dimension", [1, 2, 64])
@pytest.mark.parametrize("rows", [1000, 20_000])
def test_the_two_parts_add_up_to_the_budget(rows, dimension):
    lattice = Lattice(1.0, dimension)
    mechanism, _ = tuned_superset(replace(TUNING, rows=rows), lattice)
    assert mechanism.law.sensitivity == lattice.sensitivity
    assert mechanism.law.epsilon + mechanism.ladder.epsilon <= mechanism.epsilon <= 1
    assert mechanism.law.delta + mechanism.ladder.delta <= mechanism.delta <= 1e-6


class Recorded(SeededNoise):
    def laplace(self, rate, size):
        self.rate = rate
        return np.zeros(size, dtype=np.int64)


def test_under_a_split_a_row_moves_the_centre_within_epsilon_or_one_score_but_not_both():
    mechanism, _ = tuned_split(replace(TUNING, delta=None), Lattice(1.0, 4))
    assert mechanism.delta == 0

    def run(points):
        spy, noise = Tightest(), Recorded(0)
        centre, _ = replace(mechanism, ladder=spy)(points, noise)
        return centre * mechanism.centre_rows * mechanism.lattice.units * noise.rate, spy.scores

    losses = []
    for row in range(20):
        one, other = np.zeros((2, 2000, 4))
        one[row], other[row] = 0.5, -0.5
        (first, scores), (second, other_scores) = run(one), run(other)
        losses.append(np.abs(first - second).sum())
        assert len(scores) == 2000 - mechanism.centre_rows
        assert np.ptp(scores) == np.ptp(other_scores) == 0 if losses[-1] else scores.sum() == 1
    assert min(losses) == 0
    assert 0.99 < max(losses) <= mechanism.epsilon <= 1


def test_a_split_covers_even_with_more_dimensions_than_rows_for_the_centre():
    # 300 coverages with a deviation of 0.05 each: the margin is five standard errors.
    tuning = Tuning(40, "positive", 0.2, 32.0, None, 1e-5)
    mechanism, _ = tuned_split(tuning, Lattice(9.0, 30))
    generator, covered = np.random.default_rng(0), []
    for _ in range(300):
        centre, contour = mechanism(generator.normal(size=(40, 30)), SeededNoise(generator))
        covered.append(contour(distances(generator.normal(size=(200, 30)), centre)) > 0.2)
    assert 0.78 < np.mean(covered) < 0.9


def test_it_runs_as_an_opendp_measurement():
    mechanism, _ = tuned_superset(TUNING, Lattice(1.0, 2))
    centre, _ = as_measurement(mechanism, rows=2000, columns=2)([0.5, -0.25] * 2000)
    assert np.linalg.norm(centre - [0.5, -0.25]) <= mechanism.error(2000)

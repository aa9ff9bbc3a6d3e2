import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import entr

import fedcredal as fc
from tests.credal import brute_force as brute


def polytope(contours):
    sets = [fc.CredalSet(contour) for contour in contours]
    return sets[0] if len(sets) == 1 else fc.Hull(sets)


@given(brute.contour_sets())
def test_probabilities_of_every_event_are_the_extremes_over_all_vertices(contours):
    hull, points = polytope(contours), brute.vertices(contours)
    events = brute.events(contours.shape[1])
    masks = [np.isin(range(contours.shape[1]), event) for event in events]
    for event, solved in zip(events, hull.upper_expectations(masks), strict=True):
        masses = points[:, event].sum(axis=1)
        assert [hull.lower(event), hull.upper(event), solved] == pytest.approx(
            [masses.min(), masses.max(), masses.max()], abs=1e-9
        )


@given(brute.contour_sets(), st.integers(0, 99), st.sampled_from([1e-9, 1, 1e12]))
def test_expectations_and_minimax_decisions_match_all_vertices(contours, seed, unit):
    losses = np.random.default_rng(seed).normal(size=(3, contours.shape[1])) * unit
    hull, values = polytope(contours), losses @ brute.vertices(contours).T
    assert hull.lower_expectation(losses[0]) / unit == pytest.approx(values[0].min() / unit)
    assert hull.upper_expectation(losses[0]) / unit == pytest.approx(values[0].max() / unit)
    decision = hull.minimax(losses)
    assert decision.action == values.max(axis=1).argmin()
    assert decision.loss / unit == pytest.approx(values.max(axis=1).min() / unit)


@settings(max_examples=60)
@given(brute.contour_sets())
@pytest.mark.slow
def test_vertices_are_exactly_the_extreme_points(contours):
    points = brute.vertices(contours)
    extreme = [p for k, p in enumerate(points) if brute.distance(np.delete(points, k, 0), p) > 1e-9]
    found = polytope(contours).vertices()
    assert len(found) == len(extreme)
    assert brute.as_set(found) == brute.as_set(extreme)


@given(brute.contour_sets(), st.integers(0, 99))
@pytest.mark.slow
def test_membership_matches_the_program_over_all_vertices(contours, seed):
    generator, points = np.random.default_rng(seed), brute.vertices(contours)
    hull, outer = polytope(contours), brute.vertices([contours.max(axis=0)])
    for source in (points, outer, outer, np.eye(contours.shape[1])):
        p = generator.integers(1, 4, 2) @ source[generator.integers(len(source), size=2)]
        p /= p.sum()
        assert hull.contains(p) == (brute.distance(points, p) < 1e-9)


@given(brute.contour_sets(most_sets=4))
def test_no_vertex_can_raise_the_maximum_entropy(contours):
    hull, points = polytope(contours), brute.vertices(contours)
    best = hull.max_entropy()
    assert brute.distance(points, best) < 1e-6
    assert hull.upper_entropy() == pytest.approx(entr(best).sum())
    # Gibbs' inequality: no member's entropy exceeds the greatest cross-entropy of a vertex.
    bound = (points @ -np.log(np.maximum(best, 1e-300))).max()
    assert hull.upper_entropy() == pytest.approx(bound, abs=2e-3)


def test_the_hull_is_smaller_than_the_credal_set_of_the_highest_contour():
    hull = fc.Hull([fc.CredalSet([1, 0.2, 0.2]), fc.CredalSet([1, 1, 0])])
    outer = fc.CredalSet([1, 1, 0.2])
    assert outer.contains([0, 0.8, 0.2])
    assert not hull.contains([0, 0.8, 0.2])
    weights = cp.Variable(len(hull.vertices()), nonneg=True)
    entropy = cp.sum(cp.entr(hull.vertices().T @ weights))
    solved = cp.Problem(cp.Maximize(entropy), [cp.sum(weights) == 1]).solve()
    assert hull.upper_entropy() == pytest.approx(solved, abs=1e-6)
    assert hull.upper_entropy() < outer.upper_entropy() - 1e-3


@given(brute.contour_sets(), st.sampled_from([0.05, 0.25, 0.55, 0.95]))
def test_the_ihdr_is_the_least_event_that_is_likely_enough_and_holds_each_sites(contours, alpha):
    points, region = brute.vertices(contours), polytope(contours).ihdr(alpha)
    events = brute.events(contours.shape[1])
    likely = [set(e) for e in events if points[:, e].sum(axis=1).min() >= 1 - alpha]
    assert set(np.flatnonzero(region)) == set.intersection(*likely) in likely
    for contour in contours:
        assert (region >= fc.CredalSet(contour).ihdr(alpha)).all()


@given(brute.contour_sets(most_sets=2), st.floats(0, 0.99))
def test_a_larger_credal_set_never_has_a_smaller_ihdr(contours, alpha):
    small, large = fc.CredalSet(contours[0]), fc.CredalSet(contours.max(axis=0))
    assert all(map(large.contains, small.vertices()))
    assert (large.ihdr(alpha) >= small.ihdr(alpha)).all()


@pytest.mark.parametrize("levels", [5, None])
@pytest.mark.slow
def test_a_thousand_labels_in_different_orders(levels):
    generator = np.random.default_rng(0)
    contours = generator.random((4, 1000)) ** 30
    if levels:
        contours = np.ceil(contours * levels) / levels
    contours[np.arange(4), np.arange(4)] = 1
    sets = [fc.CredalSet(contour) for contour in contours]
    hull = fc.Hull(sets)
    mixture = np.mean([member.max_entropy() for member in sets], axis=0)
    assert hull.contains(mixture)
    assert not hull.contains(np.eye(1000)[contours.max(axis=0).argmin()])
    outer = fc.CredalSet(hull.contour).upper_entropy()
    assert entr(mixture).sum() - 1e-6 <= hull.upper_entropy() <= outer + 1e-6
    gamble = generator.normal(size=1000)
    assert hull.upper_expectation(gamble) == pytest.approx(
        max(member.upper_expectation(gamble) for member in sets)
    )
    with pytest.raises(fc.InputError, match="vertices"):
        hull.vertices()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fc.CredalSet([0.9, 0.5]), "largest"),
        (lambda: fc.CredalSet([1, -0.1]), "values"),
        (lambda: fc.CredalSet([1, np.nan]), "values"),
        (lambda: fc.CredalSet([]), "empty"),
        (lambda: fc.Hull([]), "hull"),
        (lambda: fc.Hull([fc.CredalSet([1]), fc.CredalSet([1, 1])]), "outcomes"),
        (lambda: fc.CredalSet([1, 1]).upper([2]), "indices"),
        (lambda: fc.CredalSet([1, 1]).upper([-1]), "indices"),
        (lambda: fc.CredalSet([1, 1]).contains([1]), "distribution"),
        (lambda: fc.CredalSet([1, 1]).ihdr(90), "alpha"),
        (lambda: fc.CredalSet([1, 1]).minimax([[1, 2, 3]]), "rows"),
        (lambda: fc.CredalSet([1, 1]).minimax(pd.DataFrame({"b": [1], "a": [2]})), "names"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(fc.InputError, match=message):
        call()

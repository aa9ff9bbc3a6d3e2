"""The convex programs behind a hull. cvxpy is slow to import, so this module loads on demand."""

from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from fedcredal.credal.polytope import TOLERANCE
from fedcredal.types import Bools, Floats

_HIGHS = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}


def best_mixtures(values: Floats) -> Floats:
    """For each row of `values` at some vertices, the greatest value at a mixture of them."""
    low = values.min(axis=1, keepdims=True)
    span = np.ptp(values, axis=1, keepdims=True)
    scaled = np.divide(values - low, span, out=np.zeros(values.shape), where=span > 0)
    weights = cp.Variable(values.size, nonneg=True)
    totals = _sums(np.arange(values.size) // values.shape[1], len(values))
    _solve_linear(cp.Maximize(scaled.ravel() @ weights), [totals @ weights == 1])
    return (values * weights.value.reshape(values.shape)).sum(axis=1)


def extreme(points: Floats) -> Bools:
    """Which of the distinct `points` are not mixtures of the others."""
    weights, slack = cp.Variable(len(points), nonneg=True), cp.Variable(nonneg=True)
    point, banned = cp.Parameter(points.shape[1]), cp.Parameter(len(points))
    problem = cp.Problem(
        cp.Minimize(slack),
        [points.T @ weights + slack >= point, cp.sum(weights) == 1, banned @ weights == 0],
    )
    kept = np.ones(len(points), dtype=bool)
    for k, candidate in enumerate(points):
        kept[k] = False
        point.value, banned.value = candidate, (~kept).astype(float)
        kept[k] = _solve(problem, cp.HIGHS, **_HIGHS) > TOLERANCE / 10
    return kept


def least_slack(contours: Floats, distribution: Floats) -> float:
    """The least total mass by which a member of the hull falls short of `distribution`."""
    member, constraints = _member(contours)
    slack = cp.Variable(len(distribution), nonneg=True)
    return _solve_linear(cp.Minimize(cp.sum(slack)), [*constraints, member + slack >= distribution])


def max_entropy(contours: Floats) -> Floats:
    """The hull's member of greatest entropy."""
    possible = contours.max(axis=0) > 0
    member, constraints = _member(contours[:, possible])
    _solve(cp.Problem(cp.Maximize(cp.sum(cp.entr(member))), constraints), cp.CLARABEL)
    best = np.zeros(len(possible))
    best[possible] = np.maximum(member.value, 0)
    return best / best.sum()


def _member(contours: Floats) -> tuple[Any, list[Any]]:
    """A variable member of the hull, and its constraints.

    Set j has weight w_j and gives its outcomes the masses Q_j. In ascending order of its contour
    π_j, the tail sums of Q_j must stay within w_j π_j and end at w_j. The variables are the
    masses, the room left at each tail, and the weights, so the matrix has O(size) entries.
    """
    sets, outcomes = contours.shape
    order = np.argsort(contours, axis=1)
    increments = np.diff(np.take_along_axis(contours, order, axis=1), prepend=0.0).ravel()
    size = contours.size
    x = cp.Variable(2 * size + sets, nonneg=True)
    carry = sparse.eye_array(size) - sparse.diags_array(
        (np.arange(1, size) % outcomes > 0) * 1.0, offsets=-1
    )
    supply = sparse.csr_array((increments, (np.arange(size), np.arange(size) // outcomes)))
    flow = sparse.hstack([sparse.eye_array(size), carry, -supply])
    member = _sums(order.ravel(), outcomes) @ x[:size]
    return member, [flow @ x == 0, cp.sum(x[:size]) == 1, cp.sum(x[2 * size :]) == 1]


def _sums(groups: Any, count: int) -> Any:
    """The matrix that adds up the entries of a vector by group."""
    entries = np.arange(len(groups))
    return sparse.csr_array((np.ones(len(groups)), (groups, entries)), (count, len(groups)))


def _solve_linear(objective: Any, constraints: list[Any]) -> float:
    return _solve(cp.Problem(objective, constraints), cp.HIGHS, **_HIGHS)


def _solve(problem: Any, solver: str, **options: float) -> float:
    problem.solve(solver=solver, **options)
    if problem.status != cp.OPTIMAL:
        raise ArithmeticError(f"{solver} did not solve the hull's program: {problem.status}")
    return float(problem.value)

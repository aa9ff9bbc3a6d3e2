"""The convex programs behind a hull. cvxpy is slow to import, so this module loads on demand."""

import warnings
from contextlib import suppress
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from fedcredal.credal.polytope import TOLERANCE
from fedcredal.types import Bools, Floats

_HIGHS: dict[str, Any] = {
    "solver": cp.HIGHS,
    "primal_feasibility_tolerance": 1e-10,
    "dual_feasibility_tolerance": 1e-10,
    "small_matrix_value": 1e-12,
    # These programs are small, well scaled and feasible at 0, so primal simplex starts at once.
    "presolve": "off",
    "simplex_scale_strategy": 0,
    "simplex_strategy": 4,
}
# Clarabel stalls on about one entropy program in a thousand. Shorter steps get past that.
_STEPS = (0.9, 0.8, 0.65, 0.5)


def best_mixtures(values: Floats) -> Floats:
    """For each row of `values` at some vertices, the greatest value at a mixture of them."""
    low = values.min(axis=1, keepdims=True)
    span = np.ptp(values, axis=1, keepdims=True)
    scaled = np.divide(values - low, span, out=np.zeros(values.shape), where=span > 0)
    weights = cp.Variable(values.size, nonneg=True)
    starts = np.arange(0, values.size + 1, values.shape[1])
    totals = sparse.csr_array((np.ones(values.size), np.arange(values.size), starts))
    _solve(cp.Problem(cp.Maximize(scaled.ravel() @ weights), [totals @ weights == 1]), **_HIGHS)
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
        kept[k] = _solve(problem, **_HIGHS) > TOLERANCE / 10
    return kept


def least_slack(contours: Floats, distribution: Floats) -> float:
    """The least total mass by which a member of the hull falls short of `distribution`."""
    x, matrix = _parts(contours)
    bounds = np.zeros(matrix.shape[0])
    bounds[: len(distribution)], bounds[-1] = distribution, 1.0
    masses = (np.arange(x.size) < contours.size).astype(float)
    return 1 - _solve(cp.Problem(cp.Maximize(masses @ x), [matrix @ x <= bounds]), **_HIGHS)


def max_entropy(contours: Floats) -> Floats:
    """The hull's member of greatest entropy."""
    possible = contours.max(axis=0) > 0
    total = possible.sum()
    x, matrix = _parts(contours[:, possible])
    part, room = matrix[:total], matrix[total:]
    # Masses are scaled to average 1, which the solver needs when there are many. Each term rises
    # until its outcome has all the mass, so the best part is a whole member.
    bounds = np.append(np.zeros(room.shape[0] - 1), total)
    objective = cp.sum(cp.entr(part @ x)) + (1 + np.log(total)) * part.sum(axis=0) @ x
    problem = cp.Problem(cp.Maximize(objective), [room @ x <= bounds])
    for step in _STEPS:
        with suppress(ArithmeticError):
            _solve(problem, cp.CLARABEL, max_step_fraction=step)
            break
    else:
        raise ArithmeticError("CLARABEL did not solve the hull's program")
    best = np.zeros(len(possible))
    best[possible] = np.maximum(part @ x.value, 0)
    return best / best.sum()


def _parts(contours: Floats) -> tuple[Any, Any]:
    """A variable x >= 0 and a matrix. The product's first entries, one for each outcome, are at
    most a member of the hull whenever the others are at most (0, ..., 0, 1).

    Set j has weight w_j and gives the outcomes masses Q_j. At each value v of its contour, the
    mass on outcomes no more plausible than v is at most w_j v. So x holds the masses, the room
    that each value passes up to the next, and the weights, which add up to at most 1.
    """
    sets, outcomes = contours.shape
    order = np.argsort(contours, axis=1)
    increments = np.diff(np.take_along_axis(contours, order, axis=1), prepend=0.0)
    starts = increments > 0
    starts[:, 0] = True
    value = np.cumsum(starts) - 1
    values, owner = value[-1] + 1, np.nonzero(starts)[0]
    passing = np.flatnonzero(owner[:-1] == owner[1:])
    passed = contours.size + np.arange(len(passing))
    weights = contours.size + len(passing) + np.arange(sets)
    entries: list[tuple[Any, Any, Any]] = [
        (order.ravel(), np.arange(contours.size), 1.0),
        (outcomes + value, np.arange(contours.size), 1.0),
        (outcomes + passing, passed, 1.0),
        (outcomes + passing + 1, passed, -1.0),
        (outcomes + np.arange(values), weights[owner], -increments[starts]),
        (outcomes + values, weights, 1.0),
    ]
    rows, columns, numbers = np.hstack([np.broadcast_arrays(*entry) for entry in entries])
    matrix = sparse.csc_array((numbers, (rows.astype(int), columns.astype(int))))
    return cp.Variable(matrix.shape[1], nonneg=True), matrix


def _solve(problem: Any, solver: str, **options: float) -> float:
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        try:
            problem.solve(solver=solver, warm_start=False, **options)
        except cp.SolverError as error:
            raise ArithmeticError(f"{solver} did not solve the hull's program") from error
    if problem.status != cp.OPTIMAL:
        raise ArithmeticError(f"{solver} did not solve the hull's program: {problem.status}")
    return float(problem.value)

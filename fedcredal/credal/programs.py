"""The convex programs behind a hull. cvxpy is slow to import, so this module loads on demand."""

from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from fedcredal.credal.polytope import TOLERANCE
from fedcredal.types import Bools, Floats

_HIGHS: dict[str, Any] = {
    "primal_feasibility_tolerance": 1e-10,
    "dual_feasibility_tolerance": 1e-10,
    "small_matrix_value": 1e-12,
    "presolve": "off",
}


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
    x, part, room = _parts(contours)
    limits = sparse.vstack([part, room], format="csc")
    bounds = np.concatenate([distribution, np.zeros(room.shape[0] - 1), [1.0]])
    return 1 - _solve_linear(cp.Maximize(part.sum(axis=0) @ x), [limits @ x <= bounds])


def max_entropy(contours: Floats) -> Floats:
    """The hull's member of greatest entropy."""
    possible = contours.max(axis=0) > 0
    x, part, room = _parts(contours[:, possible])
    # Masses are scaled to average 1, which the solver needs when there are many. Each term rises
    # until its outcome has all the mass, so the best part is a whole member.
    total = possible.sum()
    bounds = np.append(np.zeros(room.shape[0] - 1), total)
    objective = cp.sum(cp.entr(part @ x)) + (1 + np.log(total)) * part.sum(axis=0) @ x
    _solve(cp.Problem(cp.Maximize(objective), [room @ x <= bounds]), cp.CLARABEL)
    best = np.zeros(len(possible))
    best[possible] = np.maximum(part @ x.value, 0)
    return best / best.sum()


def _parts(contours: Floats) -> tuple[Any, Any, Any]:
    """A variable x >= 0 and two matrices: `part` @ x is at most a member of the hull, outcome by
    outcome, whenever `room` @ x is at most (0, ..., 0, 1).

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
        (value, np.arange(contours.size), 1.0),
        (passing, passed, 1.0),
        (passing + 1, passed, -1.0),
        (np.arange(values), weights[owner], -increments[starts]),
        (values, weights, 1.0),
    ]
    rows, columns, numbers = np.hstack([np.broadcast_arrays(*entry) for entry in entries])
    room = sparse.csc_array((numbers, (rows.astype(int), columns.astype(int))))
    part = _sums(order.ravel(), outcomes)
    part.resize((outcomes, room.shape[1]))
    return cp.Variable(room.shape[1], nonneg=True), part, room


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

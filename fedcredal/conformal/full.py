"""Full conformal prediction: for any score on a grid, and for the distance to a mean without one.

See docs/papers/full-conformal.md.
"""

from collections.abc import Callable
from dataclasses import dataclass
from decimal import MAX_PREC, Context, Decimal, localcontext
from functools import cache
from math import prod
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from fedcredal.conformal.contour import lift
from fedcredal.conformal.prototype import Embedding, distances, embedded
from fedcredal.errors import InputError, RowError
from fedcredal.types import Bools, Floats, Ints

BagScore: TypeAlias = Callable[[Floats, Any], Any]
"""(the other outcomes, one outcome) -> how strange that one is among them."""

# Numbers in one product grid: 800 MB.
MOST_GRID_VALUES = 100_000_000

# Products of larger values could overflow.
_LARGEST = 1e100


@dataclass(frozen=True, eq=False)
class Transducer:
    """For each candidate, its conformal p-value, and its score against the observed outcomes.

    A new, exchangeable outcome's p-value is at most alpha with probability at most alpha.
    """

    p_values: Floats
    scores: Floats

    def region(self, alpha: float) -> Bools:
        """The candidates whose p-value exceeds alpha. The others are outliers."""
        return self.p_values > checked_level(alpha)

    def contour(self, consonance: Literal["lift", "divide"] = "lift") -> Floats:
        """The p-values made to peak at 1, as a credal set needs. Neither way lowers any.

        "lift" raises the largest p-value (of several, the one with the least score), so the
        credal set's IHDR is the region, unless that is empty. "divide" divides by the largest.
        """
        if consonance == "lift":
            best = self.p_values == self.p_values.max()
            return np.where(best & (self.scores == self.scores[best].min()), 1.0, self.p_values)
        if consonance == "divide":
            return self.p_values / self.p_values.max()
        raise InputError(f"consonance is 'lift' or 'divide', not {consonance!r}")


def full_conformal(data: ArrayLike, grid: ArrayLike, score: BagScore) -> Transducer:
    """Add each candidate to the data in turn, and rank its score among all n + 1.

    Parameters
    ----------
    data : array of shape (n,) or (n, ...)
        The observed outcomes, one a row.
    grid : array of shape (candidates,) or (candidates, ...)
    score : callable
        `score(others, outcome)` says how strange an outcome is. It is called n + 1 times a
        candidate, with the others sorted, so that their order cannot matter.

    Returns
    -------
    Transducer
        `p_values` has shape (candidates,). `region(alpha)` and `contour()` follow from them.

    Examples
    --------
    >>> gap = lambda others, y: abs(np.median(others) - y)
    >>> full_conformal([1, 2, 3, 4], [2.5, 9], gap).p_values.tolist()
    [1.0, 0.2]
    """
    outcomes, candidates = checked_outcomes(data, grid)
    p_values, scores = np.empty((2, len(candidates)))
    for k, candidate in enumerate(candidates):
        bag = np.concatenate([outcomes, candidate[None]])
        order = np.lexsort(bag.reshape(len(bag), -1).T[::-1])
        bag = bag[order]
        strangeness = [score(np.delete(bag, i, axis=0), bag[i].copy()) for i in range(len(bag))]
        if any(np.ndim(value) or value is None or value != value for value in strangeness):
            raise InputError(f"the score must be one number, and not NaN (candidate {k})")
        scores[k] = of_candidate = strangeness[int(order.argmax())]
        p_values[k] = sum(bool(value >= of_candidate) for value in strangeness) / len(bag)
    return Transducer(p_values, scores)


def product_grid(*axes: ArrayLike) -> Floats:
    """Every combination of the axes' values, as candidates for `full_conformal`.

    Parameters
    ----------
    *axes : arrays of shape (values,)

    Returns
    -------
    ndarray of shape (points, axes)
        The last axis varies fastest.

    Examples
    --------
    >>> product_grid([0, 1], [5, 6]).tolist()
    [[0.0, 5.0], [0.0, 6.0], [1.0, 5.0], [1.0, 6.0]]
    """
    values = [checked_rows(axis, "axis") for axis in axes]
    if not values or any(axis.ndim != 1 for axis in values):
        raise InputError("give one or more axes, each a sequence of numbers")
    if len(values) * prod(map(len, values)) > MOST_GRID_VALUES:
        raise InputError(f"the grid would pass the limit of {MOST_GRID_VALUES:,} numbers")
    return np.stack(np.meshgrid(*values, indexing="ij"), axis=-1).reshape(-1, len(values))


def checked_outcomes(data: ArrayLike, grid: ArrayLike) -> tuple[Floats, Floats]:
    """The observed outcomes and the candidates, as rows of one shape."""
    outcomes, candidates = checked_rows(data, "data"), checked_rows(grid, "grid")
    names = [list(getattr(rows, "columns", ())) for rows in (data, grid)]
    if all(names) and names[0] != names[1]:
        raise InputError("the data and the grid must have the same columns, in the same order")
    if outcomes[0].size == candidates[0].size == 1:
        return outcomes, candidates.reshape(-1, *outcomes.shape[1:])
    if outcomes.shape[1:] != candidates.shape[1:]:
        raise InputError(
            f"a row of the data has shape {outcomes.shape[1:]}, "
            f"but a row of the grid has shape {candidates.shape[1:]}"
        )
    return outcomes, candidates


def checked_rows(values: ArrayLike, what: str) -> Floats:
    """One or more rows of finite numbers."""
    try:
        rows = np.ma.filled(np.asanyarray(values, dtype=float), np.nan)
    except (TypeError, ValueError):
        raise InputError(f"the {what} must be numbers, in rows of equal length") from None
    if not rows.ndim or not rows.size:
        raise InputError(f"the {what} must have one or more rows")
    if not (finite := np.isfinite(rows).reshape(len(rows), -1).all(axis=1)).all():
        raise RowError(int(finite.argmin()), f"a value of the {what} is missing or infinite")
    return rows


def checked_level(alpha: float) -> float:
    """A miss rate, which must lie strictly between 0 and 1."""
    if not 0 < alpha < 1:
        raise InputError("alpha is a miss rate strictly between 0 and 1: 0.1 for 90% coverage")
    return float(alpha)


def prototype_conformal(
    data: ArrayLike, grid: ArrayLike, embedding: Embedding | None = None
) -> Transducer:
    """`full_conformal` for the distance from an outcome to the mean of the others.

    Ties are decided exactly, on the decimals that the numbers print as.

    Parameters
    ----------
    data : array of shape (n,) or (n, ...)
        The observed outcomes, one a row.
    grid : array of shape (candidates,) or (candidates, ...)
        Any rows will do: new observations get their outlier p-values.
    embedding : callable, optional
        From outcomes to points, between which the distances are then measured.

    Returns
    -------
    Transducer
        `p_values` has shape (candidates,). `region(alpha)` and `contour()` follow from them.

    Examples
    --------
    >>> prototype_conformal([0.1, 0.2, 0.4, 0.5], [0.3, 0.5, 0.9]).p_values.tolist()
    [1.0, 0.6, 0.2]
    """
    outcomes, candidates = checked_outcomes(data, grid)
    return _transducer(embedded(outcomes, embedding), embedded(candidates, embedding))


def prototype_sets(
    examples: ArrayLike,
    labels: ArrayLike,
    rows: ArrayLike,
    *,
    alpha: float = 0.1,
    embedding: Embedding | None = None,
) -> Bools:
    """Prediction sets from a few labelled examples. Each class is covered at 1 - alpha.

    A class with fewer than 1/alpha - 1 examples is in every set. The class with the nearest
    prototype always is.

    Parameters
    ----------
    examples : array of shape (n, ...)
    labels : array of shape (n,)
    rows : array of shape (rows, ...)
        The new cases.
    alpha : float
        The miss rate.
    embedding : callable, optional
        From cases to points, between which the distances are then measured.

    Returns
    -------
    ndarray of bool, of shape (rows, classes)
        The classes are in sorted order.

    Examples
    --------
    >>> prototype_sets([0, 1, 2, 8, 9, 10], list("aaabbb"), [1.5], alpha=0.25).tolist()
    [[True, False]]
    """
    level = checked_level(alpha)
    known, new = (embedded(part, embedding) for part in checked_outcomes(examples, rows))
    names = np.asarray(labels)
    if names.shape != (len(known),) or any(x is None or x != x for x in names.tolist()):
        raise InputError(f"each of the {len(known):,} examples needs one label")
    found = [_transducer(known[names == name], new) for name in np.unique(names)]
    p_values = np.column_stack([each.p_values for each in found])
    return lift(p_values, np.column_stack([each.scores for each in found])) > level


def _transducer(points: Floats, candidates: Floats) -> Transducer:
    """Full conformal prediction for the distance to a mean, without refitting.

    With a_i and b the rows and the candidate less the rows' mean, row i is at least as strange as
    the candidate exactly when (a_i - b) · ((n + 1) a_i + (n - 1) b) >= 0. That always holds if
    |a_i| >= |b|, and never if |a_i| < |b| (n - 1)/(n + 1), so only a thin shell of rows is tested.
    """
    if max(np.abs(points).max(), np.abs(candidates).max()) > _LARGEST:
        raise InputError(f"the values must be below {_LARGEST:g} in size")
    n, dimension = points.shape
    # Summing offsets from a rough mean keeps the rounding small for data far from the origin.
    rough = points.mean(axis=0)
    mean = rough + np.asfortranarray(points - rough).mean(axis=0)
    distinct, times = _tally(points)
    lengths = distances(distinct, mean)
    order = np.argsort(lengths)
    distinct, times, lengths = distinct[order], times[order], lengths[order]
    scores = distances(candidates, mean)

    # How far rounding can move any vector or length below. It decides only what is redone exactly.
    size = np.sqrt(dimension) * np.abs(mean).max()
    doubt = np.finfo(float).eps * (8 * size + (dimension + 64) * (lengths[-1] + scores)) + 1e-150
    row = np.searchsorted(lengths, scores * (n - 1) / (n + 1) - 2 * doubt)
    end = np.searchsorted(lengths, scores + 2 * doubt, side="right")
    counts = 1 + n - np.append(0, np.cumsum(times))[end]
    exactly = _exact_test(distinct, times)
    active = np.flatnonzero(row < end)
    while len(active):
        at, z = row[active], candidates[active]
        gap, pull = distinct[at] - z, (n + 1) * (distinct[at] - mean) + (n - 1) * (z - mean)
        products = np.einsum("ij,ij->i", gap, pull)
        counted = products >= 0
        margin = 8 * n * doubt[active] * (lengths[at] + scores[active] + doubt[active])
        for k in np.flatnonzero((np.abs(products) <= margin) & gap.any(axis=1)):
            counted[k] = exactly(distinct[at[k]], z[k])
        counts[active] += times[at] * counted
        row[active] += 1
        active = active[row[active] < end[active]]
    return Transducer(counts / (n + 1), scores)


def _tally(points: Floats) -> tuple[Floats, Ints]:
    """The distinct rows, and how often each occurs."""
    rows = np.ascontiguousarray(points).view(f"V{points.itemsize * points.shape[1]}")
    first, times = np.unique(rows, return_index=True, return_counts=True)[1:]
    return points[first], times


def _exact_test(distinct: Floats, times: Ints) -> Callable[[Floats, Floats], bool]:
    """Whether a row is at least as strange as a candidate, in exact decimal arithmetic."""
    n = int(times.sum())

    def typed(values: Floats) -> Any:
        return np.array([Decimal(repr(value)) for value in values.tolist()])

    @cache
    def total() -> Any:
        return np.array([typed(column) @ times.astype(object) for column in distinct.T])

    def test(row: Floats, candidate: Floats) -> bool:
        with localcontext(Context(prec=MAX_PREC)):
            a, z = typed(row), typed(candidate)
            return bool((a - z) @ ((n + 1) * a + (n - 1) * z - 2 * total()) >= 0)

    return test

"""Full conformal prediction for any score, on a grid. Proofs: docs/papers/full-conformal.md."""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from fedcredal.errors import InputError, RowError
from fedcredal.types import Bools, Floats

BagScore: TypeAlias = Callable[[Floats, Any], Any]
"""(the other outcomes, one outcome) -> how strange that one is among them."""

# Numbers in one product grid: 800 MB.
MOST_GRID_VALUES = 100_000_000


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
        scores[k] = own = strangeness[int(order.argmax())]
        p_values[k] = sum(bool(value >= own) for value in strangeness) / len(bag)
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
    if not 0 < alpha < 1:
        raise InputError("alpha is a miss rate strictly between 0 and 1: 0.1 for 90% coverage")
    return float(alpha)

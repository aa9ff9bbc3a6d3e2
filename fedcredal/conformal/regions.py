"""Regions on a grid: a density's level sets, and the distance between two regions."""

import numpy as np
from numpy.typing import ArrayLike

from fedcredal.conformal.full import checked_level, checked_outcomes, checked_rows
from fedcredal.errors import InputError
from fedcredal.types import Bools


def level_set(density: ArrayLike, masses: ArrayLike, alpha: float) -> Bools:
    """The smallest set {density >= c} of the grid's cells with probability at least 1 - alpha.

    `masses` are the cells' probabilities: for the density's own set, the density times a cell's
    volume. They are not rescaled, so a grid that is too narrow is refused.

    >>> level_set([1, 6, 3], [0.1, 0.6, 0.3], alpha=0.2).tolist()
    [False, True, True]
    """
    heights, chances = checked_rows(density, "density"), checked_rows(masses, "masses")
    if heights.shape != chances.shape or chances.min() < 0 or chances.sum() > 1.01:
        raise InputError("`masses` must be probabilities, one for each value of the density")
    order = np.argsort(-heights, axis=None)
    totals = np.cumsum(chances.ravel()[order])
    rounding = len(totals) * np.finfo(float).eps
    last = np.searchsorted(totals, 1 - checked_level(alpha) - rounding)
    if last == len(totals):
        raise InputError(f"the grid holds a probability of only {totals[-1]:.4g}: widen it")
    return heights >= heights.ravel()[order[last]]


def hausdorff(first: ArrayLike, second: ArrayLike) -> float:
    """The farthest that a point of either set is from the other set. Rows are points.

    It is 0 if both sets are empty, and infinite if one is.

    >>> hausdorff([0, 1, 2], [1, 5])
    3.0
    """
    from scipy.spatial import KDTree

    if not (np.size(first) and np.size(second)):
        return np.inf if np.size(first) or np.size(second) else 0.0
    a, b = (rows.reshape(len(rows), -1) for rows in checked_outcomes(first, second))
    return float(max(KDTree(a).query(b)[0].max(), KDTree(b).query(a)[0].max()))

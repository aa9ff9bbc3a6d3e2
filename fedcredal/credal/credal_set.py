"""The credal set of one contour."""

from math import prod

import numpy as np
from numpy.typing import ArrayLike

from fedcredal.credal.measures import flattest
from fedcredal.credal.polytope import TOLERANCE, Polytope, checked_contours
from fedcredal.errors import InputError
from fedcredal.types import Floats

# Numbers in one list of vertices: 160 MB.
MOST_ENTRIES = 20_000_000


class CredalSet(Polytope):
    """All distributions P with P(A) <= the contour's maximum over A, for every event A.

    Parameters
    ----------
    contour : array of shape (outcomes,)
        Each outcome's plausibility, from 0 to 1. At least one must be 1.

    Examples
    --------
    >>> CredalSet([1, 0.5, 0.05]).ihdr(0.1).tolist()
    [True, True, False]
    """

    def __init__(self, contour: ArrayLike) -> None:
        self.contour = checked_contours(np.asarray(contour)[None])[0]

    def __repr__(self) -> str:
        return f"CredalSet({np.array2string(self.contour, separator=', ', threshold=12)})"

    def vertices(self) -> Floats:
        """Each level's mass stays with the level above's outcome, or goes to one that joins."""
        levels = np.unique(self.contour[self.contour > 0])[::-1]
        joining = [np.flatnonzero(self.contour == level) for level in levels]
        count = len(joining[0]) * prod(len(outcomes) + 1 for outcomes in joining[1:])
        if count * len(self.contour) > MOST_ENTRIES:
            raise InputError(
                "this credal set has too many vertices to list. Expectations, membership and "
                "entropy do not need the list"
            )
        chosen = joining[0][:, None]
        for outcomes in joining[1:]:
            options = [chosen[:, -1], *(np.full(len(chosen), outcome) for outcome in outcomes)]
            chosen = np.concatenate([np.column_stack([chosen, option]) for option in options])
        vertices = np.zeros((count, len(self.contour)))
        for outcomes, mass in zip(chosen.T, -np.diff(levels, append=0.0), strict=True):
            vertices[np.arange(count), outcomes] += mass
        return vertices

    def upper_expectations(self, gambles: ArrayLike) -> Floats:
        return best_values(self.contour[None], self._rows(gambles))[:, 0]

    def max_entropy(self) -> Floats:
        order = np.argsort(self.contour)
        return flattest(self.contour[order][None])[0][np.argsort(order)]

    def _holds(self, distribution: Floats) -> bool:
        return bool(excess(self.contour, distribution[None])[0] <= TOLERANCE)


def excess(contour: Floats, distributions: Floats) -> Floats:
    """The most by which each distribution's tail sums exceed the contour."""
    order = np.argsort(contour)
    return (np.cumsum(distributions[:, order], axis=1) - contour[order]).max(axis=1)


def best_vertices(contours: Floats, gamble: Floats) -> Floats:
    """(sets, outcomes): each set's vertex that maximises the gamble's expectation.

    The best outcome takes all the mass it may, then the next best, and so on.
    """
    order = np.argsort(-gamble, kind="stable")
    vertices = np.empty(contours.shape)
    vertices[:, order] = np.diff(np.maximum.accumulate(contours[:, order], axis=1), prepend=0.0)
    return vertices


def best_values(contours: Floats, gambles: Floats) -> Floats:
    """(gambles, sets): each gamble's expectation at each set's best vertex."""
    return np.array([best_vertices(contours, gamble) @ gamble for gamble in gambles])

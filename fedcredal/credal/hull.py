"""The closed convex hull of several credal sets."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from fedcredal.credal.credal_set import CredalSet, best_values, excess
from fedcredal.credal.polytope import TOLERANCE, Polytope, checked_contours
from fedcredal.errors import InputError
from fedcredal.types import Floats

# Listing a hull's vertices takes a linear program for each doubtful candidate.
_MOST_CANDIDATES = 20_000


class Hull(Polytope):
    """Every mixture of members of the given credal sets.

    Its upper probability is that of the contours' maximum, so its IHDR is the union of theirs.

    Parameters
    ----------
    sets : list of CredalSet or Hull
        All over the same outcomes.

    Examples
    --------
    It can hold fewer distributions than that maximum's own credal set:

    >>> Hull([CredalSet([1, 0.5, 0.5]), CredalSet([1, 1, 0])]).contains([0, 0.5, 0.5])
    False
    """

    def __init__(self, sets: Iterable["CredalSet | Hull"]) -> None:
        members = list(sets)
        if not members or not all(isinstance(member, CredalSet | Hull) for member in members):
            raise InputError("a hull needs one or more credal sets")
        if len({len(member.contour) for member in members}) > 1:
            raise InputError("the credal sets of a hull must have the same number of outcomes")
        self._span(np.vstack([m.contours if isinstance(m, Hull) else m.contour for m in members]))

    @classmethod
    def of_contours(cls, contours: ArrayLike) -> "Hull":
        """The hull of the credal sets of (sets, outcomes) contours."""
        hull = cls.__new__(cls)
        hull._span(contours)
        return hull

    def _span(self, contours: ArrayLike) -> None:
        self.contours = checked_contours(contours)
        self.contour = self.contours.max(axis=0)

    def __repr__(self) -> str:
        return "<Hull of {} credal sets on {} outcomes>".format(*self.contours.shape)

    @cached_property
    def _outer(self) -> Floats:
        """The contours that no other dominates. The rest lie inside one of their sets."""
        remaining = self.contours[np.argsort(-self.contours.sum(axis=1))]
        outer = []
        while len(remaining):
            outer.append(remaining[0])
            remaining = remaining[(remaining > remaining[0]).any(axis=1)]
        return np.array(outer)

    def upper_expectations(self, gambles: ArrayLike) -> Floats:
        """Solved over convex weights on vertices, which are generated for these gambles."""
        from fedcredal.credal import programs

        return programs.best_mixtures(best_values(self.contours, self._rows(gambles)))

    def vertices(self) -> Floats:
        """The sets' vertices that are not mixtures of the others."""
        from fedcredal.credal import programs

        listed = [CredalSet(contour).vertices() for contour in self._outer]
        if len(listed) == 1:
            return listed[0]
        if sum(map(len, listed)) > _MOST_CANDIDATES:
            raise InputError(
                "this hull has too many vertices to list. Expectations, membership and entropy "
                "do not need the list"
            )
        points = np.concatenate(listed)
        points = points[np.unique(points.round(12), axis=0, return_index=True)[1]]
        return points[programs.extreme(points)]

    def max_entropy(self) -> Floats:
        flattest = CredalSet(self.contour).max_entropy()
        if self._in_one_set(flattest):
            return flattest
        from fedcredal.credal import programs

        return programs.max_entropy(self._outer)

    def _holds(self, distribution: Floats) -> bool:
        if excess(self.contour, distribution[None])[0] > TOLERANCE:
            return False
        if self._in_one_set(distribution):
            return True
        from fedcredal.credal import programs

        return programs.least_slack(self._outer, distribution) <= TOLERANCE

    def _in_one_set(self, distribution: Floats) -> bool:
        return any(excess(contour, distribution[None])[0] <= TOLERANCE for contour in self._outer)

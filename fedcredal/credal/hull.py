"""The credal set of one contour, and the closed convex hull of several."""

from collections.abc import Iterable
from functools import cached_property
from math import prod

import numpy as np
from numpy.typing import ArrayLike

from fedcredal.credal.measures import flattest
from fedcredal.credal.polytope import TOLERANCE, Polytope, checked_contours
from fedcredal.errors import InputError
from fedcredal.types import Floats

# Numbers in one list of vertices: 160 MB.
MOST_ENTRIES = 20_000_000

# Listing a hull's vertices takes a linear program for each doubtful candidate.
_MOST_CANDIDATES = 20_000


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
        return _best_values(self.contour[None], self._rows(gambles))[:, 0]

    def max_entropy(self) -> Floats:
        order = np.argsort(self.contour)
        return flattest(self.contour[order][None])[0][np.argsort(order)]

    def _holds(self, distribution: Floats) -> bool:
        return _is_member(self.contour, distribution)


def _is_member(contour: Floats, distribution: Floats) -> bool:
    """Whether the distribution's tail sums are all within the contour."""
    order = np.argsort(contour)
    return bool((np.cumsum(distribution[order]) - contour[order]).max() <= TOLERANCE)


def _best_values(contours: Floats, gambles: Floats) -> Floats:
    """Each gamble's greatest expectation in each contour's set, with shape (gambles, sets).

    At the best vertex, the best outcome takes all the mass it may, then the next best, and so on.
    """
    values, vertices = [], np.empty(contours.shape)
    for gamble in gambles:
        order = np.argsort(-gamble, kind="stable")
        vertices[:, order] = np.diff(np.maximum.accumulate(contours[:, order], axis=1), prepend=0.0)
        values.append(vertices @ gamble)
    return np.array(values)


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

        return programs.best_mixtures(_best_values(self.contours, self._rows(gambles)))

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
        of_envelope = CredalSet(self.contour).max_entropy()
        if self._in_one_set(of_envelope):
            return of_envelope
        from fedcredal.credal import programs

        return programs.max_entropy(self._outer)

    def _holds(self, distribution: Floats) -> bool:
        if not _is_member(self.contour, distribution):
            return False
        if self._in_one_set(distribution):
            return True
        from fedcredal.credal import programs

        return programs.least_slack(self._outer, distribution) <= TOLERANCE

    def _in_one_set(self, distribution: Floats) -> bool:
        return any(_is_member(contour, distribution) for contour in self._outer)

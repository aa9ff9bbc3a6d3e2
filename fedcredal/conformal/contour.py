"""Contours as functions of the score, and the exact split-conformal one."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, lru_cache
from math import floor
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from fedcredal.conformal.rows import least
from fedcredal.types import Floats

# Up to this many steps, comparing with each is quicker than a binary search.
_FEW_STEPS = 24


class Contour(Protocol):
    """A non-increasing function from scores to [0, 1]."""

    def __call__(self, scores: ArrayLike) -> Floats: ...

    def threshold(self, alpha: float) -> float:
        """The largest score whose value exceeds `alpha`; infinite if all do."""


@dataclass(frozen=True, eq=False)
class StepContour:
    """G(s) = the least level whose threshold s exceeds, or 1 if it exceeds none.

    Levels rise and thresholds do not, so the region at a level is {s <= its threshold}.

    >>> StepContour(np.array([0.1, 0.5]), np.array([9.0, 5.0]))([5, 9, 10]).tolist()
    [1.0, 0.5, 0.1]
    """

    levels: Floats
    thresholds: Floats

    @cached_property
    def values(self) -> Floats:
        """The contour's value at a score that k thresholds reach, for each k."""
        return np.append(self.levels, 1.0)

    def __call__(self, scores: ArrayLike) -> Floats:
        points = np.asarray(scores)
        if len(self.thresholds) > _FEW_STEPS:
            return self.values[::-1][np.searchsorted(self.thresholds[::-1], points)]
        reached = np.zeros(points.shape, dtype=np.uint8)
        for threshold in self.thresholds:
            reached += (points <= threshold).view(np.uint8)
        return self.values.take(reached)

    def threshold(self, alpha: float) -> float:
        reached = np.searchsorted(self.levels, alpha, side="right")
        return float(self.thresholds[reached - 1]) if reached else np.inf


def meant(levels: ArrayLike) -> Floats:
    """Levels without the rounding that arithmetic on floats leaves in them.

    >>> meant([1 - 0.9, 1 / 3]).tolist() == [0.1, 1 / 3]
    True
    """
    given = np.asarray(levels, dtype=float)
    short = given.round(9)
    return np.where((np.abs(short - given) < 1e-15) & (short > 0) & (short < 1), short, given)


def decimal(number: float) -> Fraction:
    """The decimal that the user typed: 0.1 is 1/10, not the nearest binary fraction."""
    return Fraction(repr(float(number)))


@lru_cache(maxsize=4096)
def rank(alpha: float, rows: int) -> int:
    """The conformal threshold is the score of this rank from the top; 0 means unbounded.

    >>> 149 + 1 - rank(0.18, 149)
    123
    """
    return floor(decimal(alpha) * (rows + 1))


def exact_contour(scores: ArrayLike, levels: Sequence[float] | None = None) -> StepContour:
    """G(s) = (1 + #{scores >= s}) / (n + 1), rounded up to `levels` if they are given."""
    falling = np.append(np.inf, np.sort(np.asarray(scores, dtype=float))[::-1])
    rows = len(falling) - 1
    if levels is None:
        return StepContour(np.arange(1, rows + 1) / (rows + 1), falling[1:])
    return StepContour(np.array(levels), falling[[rank(level, rows) for level in levels]])


def envelope(contours: Sequence[StepContour]) -> StepContour:
    """The pointwise maximum, in time near-linear in the number of steps."""
    thresholds = np.concatenate([contour.thresholds for contour in contours])
    order = np.argsort(-thresholds, kind="stable")
    steps_up = np.concatenate([contour.values[1:] for contour in contours])[order]
    values = np.maximum.accumulate(np.append(max(c.values[0] for c in contours), steps_up))
    rises = np.diff(values) > 0
    return StepContour(values[:-1][rises], thresholds[order][rises])


def lift(contours: Floats, scores: Floats) -> Floats:
    """Make each row consonant, in place, by raising its least-score outcomes to 1."""
    return np.maximum(contours, scores == least(scores), out=contours)

"""Contours as functions of the score: the split-conformal one, and the e-value one.

The proofs for e-value contours (the BB-predictor) are in docs/papers/evalues.md.
"""

import struct
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, lru_cache
from math import floor, inf, nextafter
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from fedcredal.conformal.rows import least
from fedcredal.types import Floats

# Up to this many steps, comparing with each is quicker than a binary search.
_FEW_STEPS = 24

# The cap where a study names none. The sum of any allowed number of such losses is finite.
NO_CAP = 1e290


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


@dataclass(frozen=True)
class EValueContour:
    """π(L) = min(1, (Σ + L) / ((n + 1) L)), for losses clipped to [0, cap] that add up to Σ.

    That is the line Σ/(n + 1) * 1/L + 1/(n + 1) in 1/L. `lines` holds the slope and floor of one
    site's line, or of several whose maximum is taken.

    >>> EValueContour.of(total=8.0, rows=7)([0, 2, 8]).round(3).tolist()
    [1.0, 0.625, 0.25]
    """

    lines: tuple[tuple[float, float], ...]
    cap: float

    @classmethod
    def of(cls, total: float, rows: int, cap: float | None = None) -> "EValueContour":
        # Rounding the floor up makes the region everything when alpha (n + 1) is exactly 1.
        return cls(((total / (rows + 1), nextafter(1 / (rows + 1), 1)),), cap or NO_CAP)

    @classmethod
    def highest(cls, contours: Sequence["EValueContour"]) -> "EValueContour":
        """The pointwise maximum of contours with one cap."""
        kept: list[tuple[float, float]] = []
        for line in sorted((line for contour in contours for line in contour.lines), reverse=True):
            if not kept or line[1] > kept[-1][1]:
                kept.append(line)
        return cls(tuple(kept), contours[0].cap)

    def __call__(self, scores: ArrayLike) -> Floats:
        losses = np.minimum(scores, self.cap)
        values = np.zeros(losses.shape)
        with np.errstate(all="ignore"):
            for slope, base in self.lines:
                np.maximum(values, slope / losses + base, out=values)
        return np.where(losses > 0, np.minimum(values, 1.0), 1.0)

    def threshold(self, alpha: float) -> float:
        """The last float below Σ / (alpha (n + 1) - 1); infinite if that is above the cap.

        It is found by bisection on the contour itself, so the two agree to the last bit.
        """

        def outside(loss: float) -> bool:
            return loss > 0 and all(slope / loss + base <= alpha for slope, base in self.lines)

        return nextafter(least_float(outside, below=self.cap), 0) if outside(self.cap) else inf


def clipped_losses(scores: Floats, cap: float | None) -> Floats:
    """The scores as losses, from 0 to the cap."""
    return np.clip(scores, 0.0, cap or NO_CAP)


def least_float(passes: Callable[[float], bool], below: float) -> float:
    """The least float from 0 up that `passes`, or `below` if no smaller one does.

    Every float above one that passes must pass too. Positive floats are in the same order as their
    bit patterns, so a bisection of those finds it to the last bit.
    """

    def as_float(bits: int) -> float:
        return struct.unpack("d", struct.pack("q", bits))[0]

    patterns = range(struct.unpack("q", struct.pack("d", below))[0])
    return as_float(bisect_left(patterns, True, key=lambda bits: passes(as_float(bits))))

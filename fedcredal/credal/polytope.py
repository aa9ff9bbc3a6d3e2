"""Polytopes of distributions: what every credal set can answer, and the simplest such set."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from math import log

import numpy as np
import scipy
from numpy.typing import ArrayLike

from fedcredal.credal.measures import Uncertainty, hartley
from fedcredal.errors import InputError
from fedcredal.types import Bools, Floats

TOLERANCE = 1e-8


@dataclass(frozen=True)
class Decision:
    """The action with the least worst-case expected loss, and every action's worst case."""

    action: int
    worst_losses: Floats

    @property
    def loss(self) -> float:
        """The chosen action's worst-case expected loss."""
        return float(self.worst_losses[self.action])


class Polytope(ABC):
    """A closed convex set of distributions.

    The upper probability is taken to be a possibility measure, unless a subclass says otherwise.
    An event is a sequence of outcome indices. A gamble has one value for each outcome.
    """

    contour: Floats
    """Each outcome's upper probability."""

    @abstractmethod
    def vertices(self) -> Floats:
        """(vertices, outcomes): the extreme points."""

    @abstractmethod
    def upper_expectations(self, gambles: ArrayLike) -> Floats:
        """The greatest expectation of each row of `gambles`."""

    @abstractmethod
    def max_entropy(self) -> Floats:
        """The member with the greatest entropy."""

    @abstractmethod
    def _holds(self, distribution: Floats) -> bool: ...

    def upper(self, event: Iterable[int]) -> float:
        """The greatest probability that a member gives the event."""
        return float(self.contour[self._mask(event)].max(initial=0.0))

    def lower(self, event: Iterable[int]) -> float:
        """The least probability that a member gives the event."""
        return 1 - float(self.contour[~self._mask(event)].max(initial=0.0))

    def upper_expectation(self, gamble: ArrayLike) -> float:
        """The greatest expectation that a member gives the gamble."""
        return float(self.upper_expectations([self._vector(gamble, "a gamble")])[0])

    def lower_expectation(self, gamble: ArrayLike) -> float:
        """The least expectation that a member gives the gamble."""
        return 0.0 - self.upper_expectation(-self._vector(gamble, "a gamble"))

    def ihdr(self, alpha: float) -> Bools:
        """The smallest event whose lower probability is at least 1 - alpha, as a mask."""
        if not 0 <= alpha < 1:
            raise InputError(f"alpha is a miss rate, from 0 up to but not 1 (got {alpha!r})")
        return self.contour > alpha

    def contains(self, distribution: ArrayLike) -> bool:
        """Whether `distribution` is a member, to within 1e-8."""
        p = self._vector(distribution, "a distribution")
        return bool(p.min() >= -TOLERANCE and abs(p.sum() - 1) <= TOLERANCE and self._holds(p))

    def upper_entropy(self) -> float:
        """The greatest entropy of a member, in nats."""
        return float(scipy.special.entr(self.max_entropy()).sum())

    def uncertainty(self) -> Uncertainty[float]:
        """This set's own upper entropy, split by the Hartley measure of its upper probability."""
        rising, total = np.sort(self.contour), self.upper_entropy()
        epistemic = float(hartley(rising))
        second = float(rising[-2]) if len(rising) > 1 else 0.0
        return Uncertainty(total, epistemic, total - epistemic, second)

    def minimax(self, losses: ArrayLike) -> Decision:
        """The best action in the worst case, for `losses` of shape (actions, outcomes)."""
        worst = self.upper_expectations(losses)
        return Decision(int(worst.argmin()), worst)

    def _mask(self, event: Iterable[int]) -> Bools:
        given, mask = np.array(list(event)), np.zeros(len(self.contour), dtype=bool)
        if given.dtype == bool and given.shape == mask.shape:
            return given
        if given.size:
            indices = given.ndim == 1 and given.dtype.kind in "iu"
            if not indices or given.min() < 0 or given.max() >= len(mask):
                raise InputError(f"an event is a sequence of indices from 0 to {len(mask) - 1}")
            mask[given] = True
        return mask

    def _vector(self, values: ArrayLike, what: str) -> Floats:
        vector = np.asarray(values, dtype=float)
        if vector.shape != self.contour.shape or not np.isfinite(vector).all():
            raise InputError(f"{what} needs {len(self.contour)} finite numbers, one an outcome")
        return vector

    def _rows(self, gambles: ArrayLike) -> Floats:
        if hasattr(gambles, "columns"):
            raise InputError("outcomes have positions, not names: give an array in their order")
        rows = np.asarray(gambles, dtype=float)
        if rows.shape[1:] != self.contour.shape or not rows.size or not np.isfinite(rows).all():
            raise InputError(f"expected rows of {len(self.contour)} finite numbers, one an outcome")
        return rows


def checked_contours(contours: ArrayLike) -> Floats:
    """A read-only copy of (sets, outcomes) consonant contours."""
    array = np.array(contours, dtype=float)
    if array.ndim != 2 or not array.size:
        raise InputError("a contour is a non-empty sequence of numbers, one for each outcome")
    if not (array.min() >= 0 and (array.max(axis=1) == 1).all()):
        raise InputError("a contour's values must lie in [0, 1], and the largest must be exactly 1")
    array.setflags(write=False)
    return array


class ProbabilityInterval(Polytope):
    """All distributions on so many `outcomes` that give one `outcome` from `low` to `high`.

    The other outcomes share the rest in any way. The hull of several such sets is another, from
    the least `low` to the greatest `high`.

    Examples
    --------
    >>> risk = ProbabilityInterval(2, 1, 0.125, 0.25)
    >>> risk.minimax([[0, 8], [1, 0]]).worst_losses.tolist()
    [2.0, 0.875]
    """

    def __init__(self, outcomes: int, outcome: int, low: float, high: float) -> None:
        self.outcome, self.low, self.high = outcome, low, high
        self._bounded = np.arange(outcomes) == outcome
        self.contour = np.where(self._bounded, high, 1 - low)

    def __repr__(self) -> str:
        return f"<Outcome {self.outcome} has a probability from {self.low:.3g} to {self.high:.3g}>"

    def vertices(self) -> Floats:
        """The outcome has either bound, and one other outcome has all the rest."""
        others = np.eye(len(self.contour))[~self._bounded]
        points = [p * self._bounded + (1 - p) * others for p in (self.low, self.high)]
        return np.unique(np.concatenate(points), axis=0)

    def upper_expectations(self, gambles: ArrayLike) -> Floats:
        rows = self._rows(gambles)
        rest = rows[:, ~self._bounded].max(axis=1)
        gain = rows[:, self.outcome] - rest
        return rest + np.maximum(self.low * gain, self.high * gain)

    def upper(self, event: Iterable[int]) -> float:
        return self.upper_expectation(self._mask(event))

    def lower(self, event: Iterable[int]) -> float:
        return self.lower_expectation(self._mask(event))

    def ihdr(self, alpha: float) -> Bools:
        # With alpha of a half or more, either side may do. The outcome alone is the smaller.
        plausible = super().ihdr(alpha)
        return plausible if plausible.any() else self._bounded.copy()

    def max_entropy(self) -> Floats:
        outcomes = len(self.contour)
        p = np.clip(1 / outcomes, self.low, self.high)
        return np.where(self._bounded, p, (1 - p) / (outcomes - 1))

    def uncertainty(self) -> Uncertainty[float]:
        """Mass `low` is on the outcome, 1 - `high` is on the others, and the rest is on all."""
        others, width, total = len(self.contour) - 1, self.high - self.low, self.upper_entropy()
        epistemic = (1 - self.high) * log(others) + width * log(others + 1)
        return Uncertainty(
            total, epistemic, total - epistemic, width if others == 1 else 1 - self.low
        )

    def _holds(self, distribution: Floats) -> bool:
        return bool(self.low - TOLERANCE <= distribution[self.outcome] <= self.high + TOLERANCE)

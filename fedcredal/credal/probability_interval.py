"""The credal set of bounds on one outcome's probability."""

from collections.abc import Iterable
from math import log

import numpy as np
from numpy.typing import ArrayLike

from fedcredal.credal.measures import Uncertainty
from fedcredal.credal.polytope import TOLERANCE, Polytope
from fedcredal.types import Bools, Floats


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

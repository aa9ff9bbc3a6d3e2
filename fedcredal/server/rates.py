"""An alert's rates from noisy counts, with intervals that allow for the noise."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy

CONFIDENCE = 0.95
# The 97.5% point of a Laplace variable, in deviations. A sum of several has a lower one.
LAPLACE_POINT = 2.12


class Rate(NamedTuple):
    """An estimate of a share, and its 95% interval."""

    value: float
    low: float
    high: float

    @classmethod
    def of(cls, hits: float, others: float, variances: tuple[float, float] = (0, 0)) -> "Rate":
        """hits / (hits + others), where each count holds noise of its variance.

        Each end is as far out as sampling and noise together put it: Clopper and Pearson's end and
        Fieller's, added as independent errors are.
        """
        yes, no = max(hits, 0.0), max(others, 0.0)
        value, tail = yes / (yes + no) if yes + no else np.nan, (1 - CONFIDENCE) / 2
        first, second = (LAPLACE_POINT**2 * variance for variance in variances)
        # The rates r for which (1 - r) yes - r no is within its noise of 0 solve a quadratic.
        total = yes + no
        a, b, c = total**2 - first - second, total * yes - first, yes**2 - first
        if a <= 0:
            return cls(float(value), 0.0, 1.0)
        noisy = (b + np.array([-1, 1]) * np.sqrt(max(b**2 - a * c, 0.0))) / a
        low = scipy.special.betaincinv(yes, no + 1, tail) if yes > 1e-9 else 0.0
        high = scipy.special.betaincinv(yes + 1, no, 1 - tail) if no > 1e-9 else 1.0
        reach = np.hypot(np.array([low, high]) - value, noisy - value)
        return cls(float(value), float(max(value - reach[0], 0)), float(min(value + reach[1], 1)))

    def __str__(self) -> str:
        if np.isnan(self.value):
            return "unknown"
        return f"{self.value:.1%} ({self.low:.1%} to {self.high:.1%})"


@dataclass(frozen=True)
class Performance:
    """How an alert does. `precision` is the positive predictive value."""

    sensitivity: Rate
    specificity: Rate
    precision: Rate
    flagged: Rate

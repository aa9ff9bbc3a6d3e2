"""Coverage in groups of rows, with its confidence interval and a test of whether it is low."""

from dataclasses import dataclass
from math import ceil, log
from typing import Any

import numpy as np
from scipy.special import betaln

from fedcredal.privacy.tails import LaplaceSum
from fedcredal.server.rates import Rate
from fedcredal.types import Bools, Floats, Ints

# The chance of an alarm about a valid predictor: in one audit, or in its whole life of rechecks.
FALSE_ALARM = 0.01
_LEAST_SPREAD = 1e-9  # That of a rate that is known.
_NO_NOISE = LaplaceSum({})
# A sum over counts goes so many deviations from their mean, in at most so many steps.
_REACH, _MOST_STEPS = 30, 6000


@dataclass(frozen=True)
class Observed:
    """The coverage of one group of rows. `trials` is how many independent rows they are worth.

    `surely` is what they are worth if every miss is in the rows that weigh the most.
    """

    rows: int
    trials: float
    coverage: float
    mean_size: float = np.nan
    flagged: float = np.nan
    row_coverage: float = np.nan
    surely: float = np.nan

    def interval(self) -> tuple[float, float]:
        """Clopper and Pearson's interval for the group's coverage under this predictor."""
        return Rate.of(self.trials * self.coverage, self.trials * (1 - self.coverage))[1:]


@dataclass(frozen=True)
class MissLaw:
    """How the miss rate of a valid predictor varies from one calibration to the next.

    With n `rows`, the exact rule's is at most a Beta variable of mean alpha and weight n + 1.
    `noise`, a deviation of the threshold's rank in rows, lowers the weight to match its variance.
    """

    alpha: float
    rows: float
    noise: float = 0.0

    def beta(self) -> tuple[float, float]:
        alpha = float(np.clip(self.alpha, 1e-9, 1 - 1e-9))
        spread = max(1 / (self.rows + 2), _LEAST_SPREAD) + (self.noise / (self.rows + 1)) ** 2 / (
            alpha * (1 - alpha)
        )
        weight = max(1 / spread - 1, 1.0)
        return alpha * weight, (1 - alpha) * weight

    def magnified(self, alpha: float) -> "MissLaw":
        """Where misses count for more, so that the mean is `alpha`. The deviation grows as much."""
        factor, alpha = alpha / self.alpha, min(alpha, 1 - 1e-9)
        rows = self.rows * min((1 - alpha) / (1 - self.alpha) / factor, 1.0)
        return MissLaw(alpha, rows, self.noise * factor * (rows + 1) / (self.rows + 1))

    def p_value(self, missed: float, trials: int, noise: LaplaceSum = _NO_NOISE) -> float:
        """The chance that a valid predictor's misses among new rows, plus noise, reach `missed`."""
        a, b = self.beta()
        mean = trials * a / (a + b)
        reach = _REACH * ((mean * b / (a + b) * (a + b + trials) / (a + b + 1)) ** 0.5 + 1)
        low, high = ceil(max(mean - reach, 0)), int(min(mean + reach, trials))
        step = (high - low) // _MOST_STEPS + 1
        counts = np.arange(low + (ceil(missed) - low) % step, high + 1, step, dtype=float)
        rest = trials - counts
        logs = betaln(counts + a, rest + b) - betaln(counts + 1, rest + 1)
        chances = step * np.exp(logs - betaln(a, b) - log(trials + 1))
        reaches = noise.above(missed - 0.5 - counts)  # Counts are whole numbers.
        return float(min(chances @ reaches, 1.0))


def observed_in(
    outcomes: tuple[Bools | Floats, Floats, Bools | None],
    weights: Floats,
    people: Ints | None,
    groups: Ints,
) -> dict[int, Observed]:
    """Each group that has rows. A person's rows count as one.

    Group -1 is left out, and so are rows that have nothing to cover. A group whose rows have no
    weight in the promise is described by its rows.
    """
    groups = np.where(np.isnan(outcomes[0]), 0, groups + 1)
    weights = np.where(np.bincount(groups, weights)[groups] > 0, weights, 1.0)
    rows, totals = np.bincount(groups), np.bincount(groups, weights)
    owners = groups
    units: Any = weights
    if people is not None:
        pairs, pair = np.unique(people * len(rows) + groups, return_inverse=True)
        owners, units = pairs % len(rows), np.bincount(pair, weights)
    squares, heaviest = np.bincount(owners, units**2), np.zeros(len(rows))
    np.maximum.at(heaviest, owners, units)
    with np.errstate(invalid="ignore"):
        means = [
            np.full(len(rows), np.nan)
            if each is None
            else np.bincount(groups, weights * each) / totals
            for each in outcomes
        ]
        means.append(np.bincount(groups, outcomes[0]) / rows)
        means.append(totals / heaviest)
    return {
        k - 1: Observed(
            int(rows[k]),
            float(totals[k] ** 2 / squares[k]),
            *(float(mean[k]) for mean in means),
        )
        for k in np.flatnonzero(rows).tolist()
        if k
    }

"""Coverage in groups of rows, with its confidence interval and a test of whether it is low."""

from dataclasses import dataclass

import numpy as np
from scipy.special import betaincinv, betaln

from fedcredal.types import Bools, Floats, Ints

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Tally:
    """One group's rows. `trials` is how many independent rows they are worth."""

    rows: int
    trials: float
    coverage: float
    mean_size: float

    def interval(self) -> tuple[float, float]:
        """Clopper and Pearson's interval for the group's coverage under this predictor."""
        hits, misses = self.trials * self.coverage, self.trials * (1 - self.coverage)
        tail = (1 - CONFIDENCE) / 2
        return (
            float(betaincinv(hits, misses + 1, tail)) if hits > 0 else 0.0,
            float(betaincinv(hits + 1, misses, 1 - tail)) if misses > 1e-9 else 1.0,
        )

    def p_value(self, alpha: float, calibration: float, noise: float) -> float:
        """The chance of so many misses from a valid predictor.

        Given n calibration rows, the miss rate of the exact rule is at most a Beta variable of
        mean alpha and weight n + 1, so misses are at most beta-binomial. `noise`, a deviation of
        the threshold's rank in rows, lowers the weight to match the added variance.
        """
        trials = round(self.trials)
        misses = int(trials * (1 - self.coverage) + 1e-6)
        if not misses:
            return 1.0
        spread = 1 / (calibration + 2) + (noise / (calibration + 1)) ** 2 / (alpha * (1 - alpha))
        weight = max(1 / spread - 1, 1.0)
        a, b = alpha * weight, (1 - alpha) * weight
        k = np.arange(misses, trials + 1)
        log_choose = -np.log(trials + 1) - betaln(k + 1, trials - k + 1)
        return float(
            min(np.exp(log_choose + betaln(k + a, trials - k + b) - betaln(a, b)).sum(), 1)
        )


def tallies(covered: Bools, sizes: Floats, people: Ints | None, groups: Ints) -> dict[int, Tally]:
    """Each group that has rows. A person's rows share one unit of weight."""
    rows = np.bincount(groups)
    if people is None:
        weights, totals, squares = np.ones(len(groups)), rows.astype(float), rows.astype(float)
    else:
        weights = 1 / np.bincount(people)[people]
        pairs, pair = np.unique(people * len(rows) + groups, return_inverse=True)
        totals = np.bincount(groups, weights)
        squares = np.bincount(pairs % len(rows), np.bincount(pair, weights) ** 2)
    hits, size = np.bincount(groups, weights * covered), np.bincount(groups, weights * sizes)
    return {
        k: Tally(
            int(rows[k]),
            float(totals[k] ** 2 / squares[k]),
            float(hits[k] / totals[k]),
            float(size[k] / totals[k]),
        )
        for k in np.flatnonzero(rows).tolist()
    }

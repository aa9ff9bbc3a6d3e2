"""Coverage in groups of rows, with its confidence interval and a test of whether it is low."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fedcredal.server.rates import Rate
from fedcredal.types import Bools, Floats, Ints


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

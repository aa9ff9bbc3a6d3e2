"""Counts of how a rule did, with their rates and tests. Reasons: docs/proofs/monitoring.md."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from math import ceil
from typing import Any, NamedTuple

import numpy as np

from fedcredal.privacy.tails import LaplaceSum
from fedcredal.server.miss_law import MissLaw
from fedcredal.server.rates import Performance, Rate
from fedcredal.types import Floats

# The first three cells hold the rows that the promise is about, and the rest an alert's other rows.
CELLS = 6
MISSED, COVERED, UNDETERMINED, NOT_FLAGGED, FLAGGED, MAYBE_FLAGGED = range(CELLS)
# The most that the chance of an all-clear can be, if twice the target is missed.
FALSE_CLEAR = 0.05
# The cells that count for each rate, and those that count against it.
_RATES = {
    "coverage": ([COVERED], [MISSED]),
    "sensitivity": ([COVERED], [MISSED]),
    "specificity": ([NOT_FLAGGED], [FLAGGED]),
    "precision": ([COVERED], [FLAGGED]),
    "flagged": ([COVERED, FLAGGED], [MISSED, NOT_FLAGGED]),
}


class Finding(NamedTuple):
    """Whether too many rows are missed, or whether twice the target's miss rate is ruled out."""

    p_value: float
    short: bool
    clear: bool


@dataclass(frozen=True, eq=False)
class Scorecard:
    """`counts[member, stratum, cell]`. Any axis but the last may be left out.

    `card[member, stratum]` picks a part. Rates and tests are of all that a card holds, together.
    Weighted rows are scaled so that they add up to the independent trials that they are worth.

    The noise in each count has one of the `variances`, and is a sum of Laplace draws of at most
    this `scale`. If `has_total`, the covered rows are a public total less the other counts.
    """

    counts: Floats
    variances: Floats
    scale: float = 0.0
    has_total: bool = False

    @classmethod
    def of(cls, *cells: Any) -> "Scorecard":
        """From exact counts, or arrays of them, in the cells' order. Later cells are empty."""
        every = np.broadcast_arrays(*cells, *[0.0] * (CELLS - len(cells)))
        counts = np.stack(every, axis=-1).astype(float)
        return cls(counts, np.zeros_like(counts))

    @classmethod
    def added(cls, cards: Sequence["Scorecard"]) -> "Scorecard":
        """The sum of cards of one shape, whose noise is independent."""
        counts = np.sum([card.counts for card in cards], axis=0)
        variances = np.sum([card.variances for card in cards], axis=0)
        return cls(counts, variances, max(card.scale for card in cards), cards[0].has_total)

    def __getitem__(self, part: Any) -> "Scorecard":
        return replace(self, counts=self.counts[part], variances=self.variances[part])

    @property
    def totals(self) -> Floats:
        """The count in each cell."""
        return self.counts.reshape(-1, CELLS).sum(axis=0)

    def rate(self, name: str) -> Rate:
        """The "coverage", "sensitivity", "specificity", "precision" or share "flagged".

        Undetermined rows are split evenly, and the interval reaches to where all or none of them
        are covered or flagged.
        """
        if not self.totals[[UNDETERMINED, MAYBE_FLAGGED]].any():
            return self._rate(name, 0.0)
        rates = [self._rate(name, covered) for covered in (0.5, 0.0, 1.0)]
        return Rate(rates[0].value, min(r.low for r in rates), max(r.high for r in rates))

    def shares(self, name: str) -> Floats:
        """A rate at each place, with no interval. It is NaN where no row counts towards it."""
        yes, no = (self.counts[..., cells].sum(axis=-1) for cells in _RATES[name])
        with np.errstate(invalid="ignore"):
            return yes / (yes + no)

    def performance(self) -> Performance:
        return Performance(*map(self.rate, ("sensitivity", "specificity", "precision", "flagged")))

    def test(self, law: MissLaw, level: float) -> Finding:
        """Judge the misses against a valid predictor's `law`. An alarm has this `level`."""
        p_value = self.chance_if_valid(law)
        return Finding(p_value, p_value <= level, p_value > level and self.is_clear(law.alpha))

    def chance_if_valid(self, law: MissLaw, expected: float = 0.0) -> float:
        """The chance of so many misses, where the undetermined rows count as covered.

        Noise can hide rows, so the test allows for at least the `expected` number.
        """
        covered, missed = _sides("coverage", 1.0)
        return self._chance(missed, covered, law, expected)

    def is_clear(self, alpha: float) -> bool:
        """Whether twice this miss rate is ruled out, with the undetermined rows as missed."""
        twice = min(2 * alpha, (1 + alpha) / 2)
        covered, missed = _sides("coverage", 0.0)
        return self._chance(covered, missed, MissLaw(1 - twice, np.inf)) <= FALSE_CLEAR

    def chance_of_flags(self, usual: "Scorecard", *, more: bool) -> float:
        """The chance of so many `more` rows flagged, or fewer, if the share is the `usual` one.

        This is Fisher's test, with both cards' noise. Undetermined rows count against a change.
        """
        order = 1 if more else -1
        side, rest = _sides("flagged", float(not more))[::order]
        then = _sides("flagged", float(more))[::order]
        yes, no = np.maximum(then @ usual.totals, 0) + np.array([1, 0])
        law = MissLaw(yes / (yes + no), yes + no - 1)
        excess = (1 - law.alpha) * then[0] - law.alpha * then[1]
        beside = usual._noise(excess, max(self.totals.sum(), 1) / (yes + no))
        return self._chance(side, rest, law, beside=beside)

    def _variances(self, factors: Floats) -> tuple[Floats, Floats]:
        """In a sum of counts times factors: how much each cell's noise counts, and its variance."""
        sizes = np.abs(factors - self.has_total * factors[COVERED])
        return sizes, self.variances.reshape(-1, CELLS).sum(axis=0)

    def _deviation(self, factors: Floats) -> float:
        sizes, variances = self._variances(factors)
        return float(sizes**2 @ variances) ** 0.5

    def _noise(self, factors: Floats, times: float = 1.0) -> Any:
        """How many draws of each scale it has. The largest draws have the heaviest tail."""
        scales: Any = Counter()
        for size, variance in zip(*self._variances(factors), strict=True):
            if size and variance:
                scales[times * size * self.scale] += max(variance / (2 * self.scale**2), 1)
        return scales

    def _rate(self, name: str, covered: float) -> Rate:
        sides = _sides(name, covered)
        yes, no = (float(side @ self.totals) for side in sides)
        first, second = (self._deviation(side) ** 2 for side in sides)
        if self.has_total:  # The same noise is in both counts, with opposite signs.
            share = np.clip(yes / (yes + no), 0, 1)
            first = second = second / (share**2 + (1 - share) ** 2)
        return Rate.of(yes, no, (first, second))

    def _chance(
        self, side: Floats, rest: Floats, law: MissLaw, expected: float = 0.0, beside: Any = None
    ) -> float:
        """Of so many rows on one side. The mean of their excess over the rate needs no total."""
        rate, totals = law.alpha, self.totals
        trials = ceil(max(float((side + rest) @ totals), expected, 1.0) - 1e-9)
        excess = (1 - rate) * side - rate * rest
        # Noise in the rest fills the gaps between whole counts, for which `p_value` allows.
        spread = 0.0 if self.has_total else self._deviation(rest)
        filled = 0.5 * min(rate * spread / 0.4, 1.0)
        noise = LaplaceSum(self._noise(excess) + Counter(beside))
        return law.p_value(float(excess @ totals) + rate * trials + filled, trials, noise)


@cache
def _sides(name: str, covered: float) -> Floats:
    """How much each cell counts for a rate, and against it.

    This part of the undetermined rows is taken to be `covered`, or flagged.
    """
    sides = np.array([np.eye(CELLS)[cells].sum(axis=0) for cells in _RATES[name]])
    sides[:, UNDETERMINED] = covered * sides[:, COVERED] + (1 - covered) * sides[:, MISSED]
    sides[:, MAYBE_FLAGGED] = covered * sides[:, FLAGGED] + (1 - covered) * sides[:, NOT_FLAGGED]
    return sides

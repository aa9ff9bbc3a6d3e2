"""Counts of how a rule did, their rates, and tests of them against a valid predictor's misses.

The reasons are in docs/proofs/monitoring.md.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from math import ceil, log
from typing import Any, NamedTuple

import numpy as np
import scipy
from scipy.special import betaln

from fedcredal.privacy.confidence import LaplaceSum
from fedcredal.privacy.noise import noise_variance, rate_of
from fedcredal.server.members import Member
from fedcredal.site.admission import forecast_for
from fedcredal.study.schemes.pool import CellCounts
from fedcredal.study.schemes.scheme import Size
from fedcredal.study.study import Study
from fedcredal.types import Floats

# The chance of an alarm about a valid predictor: in one audit, or in its whole life of rechecks.
FALSE_ALARM = 0.01
_LEAST_SPREAD = 1e-9  # That of a rate that is known.
_NO_NOISE = LaplaceSum({})
# A sum over counts goes so many deviations from their mean, in at most so many steps.
_REACH, _MOST_STEPS = 30, 6000

CONFIDENCE = 0.95
# The 97.5% point of a Laplace variable, in deviations. A sum of several has a lower one.
LAPLACE_POINT = 2.12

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
        """The law if misses count for more: its mean is `alpha`, and its deviation grows alike."""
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


def miss_law(study: Study, member: Member, alpha: float, share: float = 1.0) -> MissLaw:
    """The law of a member's misses, in a stratum that has this `share` of its rows."""
    return miss_law_at(study, member.sites[0], member.size, alpha, share)


def miss_law_at(study: Study, site: str, size: Size, alpha: float, share: float) -> MissLaw:
    """`miss_law` for the member that a site belongs to, from that member's size alone."""
    scheme = study.scheme_at(site)
    certain = scheme.guarantee == "superset" or not study.private
    forecast = None if certain else forecast_for(scheme, size)
    rows = forecast.rows if forecast and not study.strata.divided else share * size.rows
    if certain:
        return MissLaw(alpha, rows)
    if not forecast:  # It was too small for a forecast.
        return MissLaw(alpha, rows, 12 / (size.epsilon or 1.0))
    if study.roster.pool_of(site):  # Its noise is nearly normal, and it keeps a margin against it.
        return MissLaw(alpha, rows, forecast.spread)
    return MissLaw(alpha, rows, 1.5 * forecast.spread + 1 if forecast.spread else 0.0)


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


@dataclass(frozen=True, eq=False)
class Scorecard:
    """Counts of the rows that a rule missed, covered or flagged, with any noise that they hold.

    They are `counts[member, stratum, cell]`, where any axis but the last may be left out.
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
        """The chance of so many rows on one `side`, from their excess over the law's rate.

        The mean of that excess is 0 whatever the total is, so the total need not be known.
        """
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


def released(member: Member, stratum: int, threshold: float) -> Scorecard | None:
    """How an alert did on a pool's calibration rows, from the counts that the pool released.

    The result is None unless every release counted the rows of the other classes too.
    A threshold that another member set may lie within a cell, whose rows are then undetermined.
    """
    cards = []
    for body, size in member.parts:
        if not (isinstance(body, CellCounts) and body.others):
            return None
        cases = body.strata[stratum]
        edges = np.concatenate([[np.inf], cases.span.knots(len(cases.counts)), [-np.inf]])
        surely, maybe = edges[:-1] <= threshold, edges[1:] < threshold
        sides = np.column_stack([~maybe, surely, maybe & ~surely])
        counts = np.array([cases.counts, body.others[stratum]], dtype=float) @ sides
        epsilons = size.drawn_at
        variances = sum(map(noise_variance, epsilons), 0.0) * np.tile(sides.sum(axis=0), 2)
        scale = max((1 / rate_of(epsilon) for epsilon in epsilons), default=0.0)
        cards.append(Scorecard(counts.ravel(), variances, scale))
    return Scorecard.added(cards)

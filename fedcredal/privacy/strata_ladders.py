"""A one-level ladder for each stratum, which never needs the strata's sizes in public."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from math import ceil

import numpy as np

from fedcredal.conformal.contour import StepContour
from fedcredal.privacy.confidence import chance_short
from fedcredal.privacy.ladder import Rung
from fedcredal.privacy.noise import Noise
from fedcredal.privacy.scan import SLACK, Offsets
from fedcredal.types import Floats

Costs = tuple[float, float, float]
"""What a stratum spends if it has a row replaced, if it gains a row, and if it loses one."""


def stratum_costs(share: Fraction, rise: float, fall: float, rate: float) -> Costs:
    """Epsilon for one level of one stratum."""
    low, high = float(share), float(1 - share)
    gains = max(high * rise, low * max(fall, rate))
    return max(rise + rate, fall), gains, max(low * rise + rate, high * fall)


@dataclass(frozen=True)
class StratumRung:
    """One level of a stratum's ladder, which aims to miss `share` of the stratum's size plus one.

    Heights and the target count in steps of one row divided by the denominator of `share`.
    """

    share: Fraction
    offsets: Offsets
    rung: Rung

    def epsilons(self) -> Floats:
        costs = stratum_costs(self.share, self.offsets.rise, self.offsets.fall, self.rung.scan.rate)
        return (1 + SLACK) * self.share.denominator * np.array(costs)

    def deltas(self) -> Floats:
        unit, part = self.share.denominator, self.share.numerator
        return np.array([self.offsets.delta(step) for step in (unit, unit - part, part)])

    def __call__(self, scores: Floats, knots: Floats, noise: Noise) -> float:
        i, _ = self.offsets.draw(noise)
        scan = self.rung.scan
        allowance = scan.allowance(self.rung.bar(i, noise), noise, narrow=True)
        base = self.share.numerator * (len(scores) + 1)
        position = scan.descend(scores, knots, len(knots), allowance, base)
        return knots[position] if position < len(knots) else np.inf


@dataclass(frozen=True, eq=False)
class StratumLadder:
    """Releases one stratum's step contour. Each rung scans the knots from the top."""

    knots: Floats
    rungs: tuple[StratumRung, ...]

    def chance_short(self, alpha: float, rows: int) -> float:
        """For a stratum of this size, a bound on the chance of missing over `alpha` of it."""
        [at_alpha] = (rung for rung in self.rungs if rung.rung.level == alpha)
        values, chances = at_alpha.offsets.first_law
        bars = ceil(at_alpha.rung.target) + values + at_alpha.share.numerator * (rows + 1)
        return chance_short(alpha, rows, 0, (-(-bars // at_alpha.share.denominator), chances))

    def __call__(self, scores: Floats, noise: Noise) -> StepContour:
        scores = np.sort(scores)
        thresholds = np.array([rung(scores, self.knots, noise) for rung in self.rungs])
        levels = np.array([rung.rung.level for rung in self.rungs])
        # Raising a threshold keeps either guarantee; lowering one would not keep coverage.
        return StepContour(levels, np.maximum.accumulate(thresholds[::-1])[::-1])


@dataclass(frozen=True, eq=False)
class StrataLadders:
    """Releases a step contour for each stratum, from rows of (score, stratum). Below 0 is none.

    (epsilon, delta)-private when one row is replaced, whatever its stratum. Every stratum and
    level has an offset of its own. Proof: docs/proofs/strata.md.
    """

    ladders: tuple[StratumLadder, ...]

    @property
    def epsilon(self) -> float:
        return self._worst(StratumRung.epsilons)

    @property
    def delta(self) -> float:
        return self._worst(StratumRung.deltas)

    def _worst(self, costs_of: Callable[[StratumRung], Floats]) -> float:
        """The highest cost of replacing a row, within a stratum or from one to another."""
        times = Counter(self.ladders)
        costs = np.array([sum(map(costs_of, ladder.rungs)) for ladder in times])
        moves = costs[:, 1, None] + costs[:, 2]
        moves[np.diag([count == 1 for count in times.values()])] = 0
        return float(max(costs.max(), moves.max()))

    def __call__(self, rows: Floats, noise: Noise) -> list[StepContour]:
        strata = by_stratum(rows, len(self.ladders))
        return [ladder(scores, noise) for ladder, scores in zip(self.ladders, strata, strict=True)]


def by_stratum(rows: Floats, strata: int) -> list[Floats]:
    """Each stratum's scores, from rows of (score, stratum or -1)."""
    places = np.maximum(rows[:, 1].astype(np.int64) + 1, 0)
    ends = np.cumsum(np.bincount(places, minlength=strata + 1))
    return np.split(rows[np.argsort(places, kind="stable"), 0], ends[:-1])[1:]

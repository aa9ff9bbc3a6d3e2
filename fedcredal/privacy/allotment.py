"""How a ladder divides epsilon, and the highest targets that then keep each guarantee.

See docs/proofs/ladder.md.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from math import ceil, floor, hypot, log, sinh

import numpy as np

from fedcredal.conformal.contour import decimal, rank
from fedcredal.privacy.confidence import chance_below_line, chance_short, tilt_of
from fedcredal.privacy.ladder import FRACTIONS
from fedcredal.privacy.scan import SLACK, Offsets
from fedcredal.privacy.strata_ladders import stratum_costs
from fedcredal.types import Floats, Ints

# The part of epsilon that the offsets take. Small sites need the low end.
_RISE_RANGE = (0.1, 0.97)
# Below this epsilon for a unit of height, an offset takes too many values to tabulate quickly.
LEAST_PER_UNIT = 1e-3

# Absorbs rounding and the tails that `Offsets` leaves out, relative to the number of rows.
_MARGIN = 1e-11
_MOST_VALUES = 1000


@dataclass(frozen=True)
class Allotment:
    """One division of epsilon between the offsets, the first scan and the later scans.

    `rate` is the first scan's, and `later` is the sum of the others'. All are per unit of height.
    """

    offsets: Offsets
    rate: float
    later: float = 0.0

    @property
    def spread(self) -> float:
        """Roughly the standard deviation of the first offset."""
        return hypot(*(0.5 / sinh(rate / 2) for rate in (self.offsets.rise, self.offsets.fall)))

    def early_stop(self, headroom: int, knots: int) -> float:
        """A bound on the chance that the first scan stops above every score.

        `headroom` is its target less the height of an empty knot. All the empty knots together
        weigh no more than one knot that is log(knots) / rate higher.
        """
        margin = headroom - ceil(log(knots) / self.rate * (1 + 1e-3))
        return self.offsets.chance_up_to(-margin) if margin >= 0 else 1.0


@lru_cache(maxsize=256)
def ladder_allotments(epsilon: float, delta: float | None, *, later: bool) -> tuple[Allotment, ...]:
    """The candidates for a ladder with or without later levels. No delta means pure epsilon."""
    epsilon *= 1 - 2 * SLACK

    def allot(part: float, a: int | None) -> Allotment:
        rise, rate = part * epsilon, (1 - part) * epsilon
        if not later:
            return Allotment(Offsets(rise, epsilon, a=a), rate)
        rest = min(rise, (0.85 if delta else 0.95) * rate)
        b = None if a is None else a + ceil(2 / epsilon)
        return Allotment(Offsets(rise, epsilon - rest, rate - rest, a, b), rate, rest)

    if later and delta is None:
        # The later levels can have no more than either part, so they do best near a half.
        return (allot(0.47, None),)
    return _candidates(allot, epsilon, delta, unit=1)


@lru_cache(maxsize=256)
def stratum_allotments(
    epsilon: float, delta: float | None, share: Fraction, *, alone: bool = False
) -> tuple[Allotment, ...]:
    """The candidates for one level of a stratum. If it is `alone`, no row can move to another."""
    unit = share.denominator
    if epsilon < LEAST_PER_UNIT * unit:
        return ()
    epsilon *= (1 - 2 * SLACK) / unit

    def allot(part: float, a: int | None) -> Allotment:
        rise, rate = part, 1 - part
        if alone:
            return Allotment(Offsets(epsilon * rise, epsilon, a=a), epsilon * rate)
        fall = min((share * rise + rate) / (1 - share), rise * (1 - share) / share, 1.0)
        within, gains, loses = stratum_costs(share, rise, fall, rate)
        scale = epsilon / max(gains + loses, within)
        return Allotment(Offsets(scale * rise, scale * fall, a=a), scale * rate)

    return _candidates(allot, epsilon, delta, unit)


def _candidates(
    allot: Callable[[float, int | None], Allotment], epsilon: float, delta: float | None, unit: int
) -> tuple[Allotment, ...]:
    """The allotments worth trying.

    With a delta there is one for each bound `a`. Its offsets take the least that meets the delta.
    """
    if delta is None:
        return tuple(allot(part, None) for part in np.linspace(0.1, 0.6, 21).tolist())
    least = -log(delta) / epsilon
    bounds = np.unique(np.ceil(np.geomspace(0.9 * least, 3.5 * least + 2 * unit, 36)))
    found = []
    for a in bounds.astype(int).tolist():
        low, high = _RISE_RANGE
        if allot(high, a).offsets.delta(unit) > delta * (1 - SLACK):
            continue
        for _ in range(10):
            middle = (low + high) / 2
            within = allot(middle, a).offsets.delta(unit) <= delta * (1 - SLACK)
            low, high = (low, middle) if within else (middle, high)
        found.append(allot(high, a))
    return tuple(found)


def first_target(
    level: float, rows: int, offsets: Offsets, confidence: float | None = None
) -> float:
    """The count of scores at which the first level's scan aims to stop.

    With bounded offsets it gives a certain superset, and with unbounded ones coverage on average.
    """
    exact, lowest = rank(level, rows), -offsets.highest[0]
    target: float
    if offsets.a is not None:
        target = exact - offsets.a
    else:
        target = _highest(lambda t: offsets.excess(-t), _allowed(level, rows), exact, lowest)
    if confidence is None:
        return target
    allowed = (1 - confidence) * (1 - 1e-9)
    law = offsets.first_law
    sure = _highest(lambda t: chance_short(level, rows, t, law), allowed, exact, lowest)
    return min(target, floor(sure))


def later_target(
    level: float, rows: int, offsets: Offsets, rate: float, earlier: Sequence[float]
) -> float | None:
    """The target after the `earlier` ones, or None if it would be no higher than they are."""
    first, last = ceil(earlier[0]), ceil(earlier[-1])
    if offsets.b is not None:
        certain = rank(level, rows) - offsets.b
        return certain if certain > last else None
    j = np.arange(len(offsets.later))
    pivot = max(last + ceil(3 / offsets.rise), 0)
    spill = offsets.excess(pivot - first)
    spill += float(np.maximum(last + j - pivot, 0) @ offsets.later)

    def misses(target: int) -> float:
        room = np.maximum(target + j - pivot, 0)
        excess = room + np.expm1(-rate * room) / np.expm1(rate)
        return pivot + spill + float(excess @ offsets.later)

    target = _highest(misses, _allowed(level, rows), rank(level, rows), lowest=last)
    return target if target > last else None


@lru_cache(maxsize=4096)
def stratum_target(share: Fraction, offsets: Offsets) -> float:
    """One target for strata of every size, relative to share * (size + 1), in units."""
    if offsets.a is not None:
        return 1 - share.denominator - offsets.a
    # The worst case is a stratum with no rows: it may miss `share` of one row, `numerator` units.
    shift = share.numerator + share.denominator - 1
    return _highest(
        lambda target: offsets.excess(-target - shift),
        allowed=share.numerator * (1 - _MARGIN),
        start=0,
        lowest=-offsets.highest[0] - shift,
    )


@lru_cache(maxsize=4096)
def confident_target(share: Fraction, offsets: Offsets, level: float, confidence: float) -> float:
    """`stratum_target`, lowered until a stratum of any size seldom misses more than `level`.

    The `share` must be below the level. Proof: docs/proofs/confidence.md.
    """
    tilt, unit = tilt_of(level, float(share)), share.denominator
    allowed = (1 - confidence) * (1 - 1e-9)
    values, chances = _coarse_law(offsets)
    shift = share.numerator + unit - 1

    def short(target: int) -> float:
        return float(chances @ chance_below_line(tilt, -(target + shift + values) / unit))

    surely_safe = -offsets.highest[0] - shift + floor(unit * log(allowed) / tilt)
    sure = floor(_highest(short, allowed, start=0, lowest=surely_safe))
    if offsets.a is None and offsets.excess(-sure - shift) <= share.numerator / 2:
        return sure  # It is well below `stratum_target`, which takes longer to find.
    return min(stratum_target(share, offsets), sure)


def _coarse_law(offsets: Offsets) -> tuple[Ints, Floats]:
    """The first offset's law, with values rounded up so that there are few of them."""
    values, chances = offsets.first_law
    starts = np.arange(0, len(values), ceil(len(values) / _MOST_VALUES))
    return values[np.append(starts[1:], len(values)) - 1], np.add.reduceat(chances, starts)


def _allowed(level: float, rows: int) -> float:
    return float(decimal(level) * (rows + 1)) - _MARGIN * (rows + 1)


def _highest(misses: Callable[[int], float], allowed: float, start: int, lowest: int) -> float:
    """The highest target whose expected misses are allowed, or `lowest` if none above it is."""
    low, high, step = lowest, max(start, lowest + 1), 1
    while misses(high) <= allowed:
        low, high, step = high, high + step, 2 * step
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if misses(middle) <= allowed else (low, middle)
    if (spare := allowed - misses(low)) <= 0:
        return low
    return low + floor(FRACTIONS * spare / (misses(high) - misses(low))) / FRACTIONS

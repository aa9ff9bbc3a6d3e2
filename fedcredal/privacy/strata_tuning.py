"""The strata's ladders, chosen from public values alone."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache, partial
from math import ceil, floor, inf, sqrt
from typing import NamedTuple

import scipy

from fedcredal.conformal.contour import decimal
from fedcredal.privacy.allotment import (
    LEAST_PER_UNIT,
    Allotment,
    confident_target,
    stratum_allotments,
    stratum_target,
)
from fedcredal.privacy.ladder import Rung
from fedcredal.privacy.strata_ladders import StrataLadders, StratumLadder, StratumRung
from fedcredal.privacy.tuning import (
    MOST_EPSILON,
    Choice,
    Overshoots,
    Tuning,
    choose,
    first_scan,
    hopeless,
)

# The largest denominator that is tried for a level's slope.
_FINEST = 200
# The gaps between a level and its slope that are tried, as multiples of the best without noise.
_GAPS = (0.15, 0.3, 0.5, 0.75, 1.1)


class _Line(NamedTuple):
    """A level's slope, which is the share of a stratum that it aims to miss, and its tuning."""

    share: Fraction
    choice: Choice


def tuned_strata(tunings: Sequence[Tuning]) -> tuple[StrataLadders, list[Overshoots]] | None:
    """A ladder for each stratum, or None if some stratum is too small for one.

    Each tuning has a stratum's expected rows, and the whole release's epsilon and delta. Strata
    that differ can cost more together than alone, so their budgets are lowered until they fit.
    """
    allowed, part = tunings[0], [1.0, 1.0]
    distinct = sorted(set(tunings), key=lambda tuning: tuning.alpha * tuning.rows)
    while True:
        tuned: dict[Tuning, tuple[StratumLadder, Overshoots]] = {}
        like = None
        for tuning in distinct:
            delta = tuning.delta and tuning.delta * part[1]
            lowered = replace(tuning, epsilon=tuning.epsilon * part[0], delta=delta)
            if not (lines := _lines(lowered, like, alone=len(tunings) == 1)):
                return None
            like = like or _offsets_part(lines[tuning.alpha].choice.allotment)
            tuned[tuning] = _ladder(tuning, lines)
        ladders = StrataLadders(tuple(tuned[tuning][0] for tuning in tunings))
        excess = [ladders.epsilon / allowed.epsilon, ladders.delta / (allowed.delta or 1.0)]
        if max(excess) <= 1:
            return ladders, [tuned[tuning][1] for tuning in tunings]
        part = [p if e <= 1 else 0.999 * p / e for p, e in zip(part, excess, strict=True)]


def _lines(tuning: Tuning, like: float | None, *, alone: bool) -> dict[float, _Line] | None:
    """The tightest line for each of a stratum's levels, which divide the budget equally.

    `like` is the part of epsilon that the first stratum gave to its offset. Reusing that split
    gives the least total.
    """
    levels = tuning.levels or (tuning.alpha,)
    epsilon = min(tuning.epsilon / len(levels), MOST_EPSILON)
    delta = tuning.delta and tuning.delta / len(levels)
    lines = {}
    for level in levels:
        if hopeless(level, tuning.rows, epsilon):
            continue
        allotments = partial(stratum_allotments, epsilon, delta, alone=alone)
        share = _rounded_down(level)
        if tuning.confidence and level == tuning.alpha:
            share = _confident_share(tuning, epsilon, allotments, like)
        candidates = _nearest(allotments(share), like) if like else allotments(share)
        headroom = partial(_headroom, tuning, level, share)
        if choice := choose(tuning, level, candidates, headroom, unit=share.denominator):
            lines[level] = _Line(share, choice)
    return lines if tuning.alpha in lines else None


def _ladder(tuning: Tuning, lines: dict[float, _Line]) -> tuple[StratumLadder, Overshoots]:
    main, rungs = lines[tuning.alpha], []
    grid = main.choice.grid
    for level, (share, choice) in lines.items():
        target = _target(tuning, level, share, choice.allotment)
        scan = first_scan(choice.allotment, target, grid, share.denominator)
        rungs.append(StratumRung(share, choice.allotment.offsets, Rung(level, target, scan)))
    overshoots = Overshoots(
        tuple(lines),
        tuple(line.choice.overshoot for line in lines.values()),
        max(line.choice.risk for line in lines.values()),
        main.choice.allotment.spread / main.share.denominator,
    )
    return StratumLadder(grid.knots, tuple(rungs)), overshoots


def _offsets_part(allotment: Allotment) -> float:
    return allotment.offsets.rise / (allotment.offsets.rise + allotment.rate)


def _target(tuning: Tuning, level: float, share: Fraction, allotment: Allotment) -> float:
    if tuning.confidence and level == tuning.alpha:
        return confident_target(share, allotment.offsets, level, tuning.confidence)
    return stratum_target(share, allotment.offsets)


def _headroom(tuning: Tuning, level: float, share: Fraction, allotment: Allotment) -> float:
    return _target(tuning, level, share, allotment) + share.numerator * (tuning.rows + 1)


def _confident_share(
    tuning: Tuning,
    epsilon: float,
    allotments: Callable[[Fraction], Sequence[Allotment]],
    like: float | None,
) -> Fraction:
    """The slope below alpha whose line is highest at the expected size, for a typical allotment."""
    assert tuning.confidence
    alpha, finest = tuning.alpha, min(_FINEST, ceil(epsilon / LEAST_PER_UNIT) - 1)
    # Without noise, the line that touches the most misses allowed is this much less steep.
    deviation = sqrt(alpha * (1 - alpha) / max(tuning.rows, 1))
    tangent = max(scipy.special.ndtri(tuning.confidence), 0.5) * deviation / 2
    gaps = [min(float(factor * tangent), alpha / 2) for factor in _GAPS]

    # The best allotments give about this part of epsilon to their offsets.
    part = like or (0.75 if tuning.delta else 0.5)

    def height(share: Fraction) -> float:
        typical = _nearest(allotments(share), part)
        return _headroom(tuning, alpha, share, *typical) / share.denominator if typical else -inf

    return max((_rounded_down(alpha - gap, gap / 3, finest) for gap in gaps), key=height)


def _nearest(allotments: Sequence[Allotment], part: float) -> list[Allotment]:
    """The allotment, if there is any, whose offsets take most nearly this part of epsilon."""
    return sorted(allotments, key=lambda allotment: abs(_offsets_part(allotment) - part))[:1]


@lru_cache(maxsize=256)
def _rounded_down(level: float, tolerance: float = 0.0, finest: int = _FINEST) -> Fraction:
    """The simplest fraction within `tolerance` below the level, or else the nearest simple one."""
    exact = decimal(level)
    best = Fraction(1, ceil(1 / exact))
    for steps in range(1, finest + 1):
        if exact - best <= tolerance:
            break
        best = max(best, Fraction(floor(exact * steps), steps))
    return best

"""The strata's ladders, chosen from public values alone."""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache, partial
from math import ceil, floor

from fedcredal.conformal.contour import decimal
from fedcredal.privacy.choice import (
    MOST_EPSILON,
    Aim,
    Choice,
    Overshoots,
    Request,
    choose,
    first_scan,
    hopeless,
)
from fedcredal.privacy.ladder import Rung
from fedcredal.privacy.shares import Shares, stratum_shares
from fedcredal.privacy.strata_ladders import StrataLadders, StratumLadder, StratumRung
from fedcredal.privacy.targets import stratum_target

_FINEST = 200


def tuned_strata(requests: Sequence[Request]) -> tuple[StrataLadders, list[Overshoots]] | None:
    """One request a stratum, with its expected rows and the whole release's epsilon and delta.

    Strata that differ can cost more together than each does alone, so their budgets are lowered
    until they fit.
    """
    allowed, part = requests[0], [1.0, 1.0]
    distinct = sorted(set(requests), key=lambda request: request.alpha * request.rows)
    while True:
        tuned: dict[Request, tuple[StratumLadder, Overshoots]] = {}
        like = None
        for request in distinct:
            delta = request.delta and request.delta * part[1]
            lowered = replace(request, epsilon=request.epsilon * part[0], delta=delta)
            if not (choices := _choices(lowered, like, alone=len(requests) == 1)):
                return None
            like = like or _offsets_part(choices[request.alpha].shares)
            tuned[request] = _ladder(request, choices)
        ladders = StrataLadders(tuple(tuned[request][0] for request in requests))
        excess = [ladders.epsilon / allowed.epsilon, ladders.delta / (allowed.delta or 1.0)]
        if max(excess) <= 1:
            return ladders, [tuned[request][1] for request in requests]
        part = [p if e <= 1 else 0.999 * p / e for p, e in zip(part, excess, strict=True)]


def _choices(request: Request, like: float | None, *, alone: bool) -> dict[float, Choice] | None:
    """Several levels divide the budget equally. Strata cost least if they share it out `like`."""
    levels = request.levels or (request.alpha,)
    epsilon = min(request.epsilon / len(levels), MOST_EPSILON)
    delta = request.delta and request.delta / len(levels)
    choices = {}
    for level in levels:
        if hopeless(level, request.rows, epsilon):
            continue
        share = _share(level)
        candidates = stratum_shares(epsilon, delta, share, alone=alone)
        if like and candidates:
            candidates = (min(candidates, key=lambda shares: abs(_offsets_part(shares) - like)),)
        aim = Aim(request, level, request.rows, share.denominator, coarsenings=(1, 2, 4))
        if choice := choose(candidates, partial(_headroom, share, request.rows), aim):
            choices[level] = choice
    return choices if request.alpha in choices else None


def _ladder(request: Request, choices: dict[float, Choice]) -> tuple[StratumLadder, Overshoots]:
    main, rungs = choices[request.alpha], []
    for level, choice in choices.items():
        share, offsets = _share(level), choice.shares.offsets
        target = stratum_target(share, offsets)
        scan = first_scan(choice.shares, target, main.grid, share.denominator)
        rungs.append(StratumRung(share, offsets, Rung(level, target, scan)))
    overshoots = Overshoots(
        tuple(choices),
        tuple(choice.overshoot for choice in choices.values()),
        max(choice.risk for choice in choices.values()),
        main.shares.spread / _share(request.alpha).denominator,
    )
    return StratumLadder(main.grid.knots, tuple(rungs)), overshoots


def _offsets_part(shares: Shares) -> float:
    return shares.offsets.rise / (shares.offsets.rise + shares.rate)


def _headroom(share: Fraction, rows: int, shares: Shares) -> float:
    return stratum_target(share, shares.offsets) + share.numerator * (rows + 1)


@lru_cache(maxsize=256)
def _share(level: float) -> Fraction:
    """The level, rounded down if need be to a fraction with a small denominator."""
    exact = decimal(level)
    near = max(Fraction(floor(exact * steps), steps) for steps in range(1, _FINEST + 1))
    return max(near, Fraction(1, ceil(1 / exact)))

"""Levels, shares and grid for a ladder, chosen from public values alone.

Nothing here can affect privacy or coverage: any shares cost what `Ladder.epsilon` says, and the
targets are computed for the shares chosen. The choices affect how tight a release is.
"""

from collections.abc import Sequence
from functools import lru_cache
from math import ceil, expm1, floor, log

import numpy as np

from fedcredal.conformal.contour import rank
from fedcredal.privacy.choice import (
    DEPTH,
    MOST_EPSILON,
    Aim,
    Choice,
    Overshoots,
    Request,
    choose,
    expected_lag,
    first_scan,
    hopeless,
    ideal_spacing,
)
from fedcredal.privacy.ladder import FRACTIONS, Ladder, Rung
from fedcredal.privacy.scan import LEAST_RATE, Scan
from fedcredal.privacy.shares import Shares, ladder_shares
from fedcredal.privacy.targets import first_target, later_target

# Default later levels, finest first, with the part of the gap between levels that the expected
# overshoot may take. At a half, more levels would lose as much to noise as they gain in detail.
_TIERS = (
    (tuple(k / 100 for k in range(1, 100)), 0.5),
    (tuple(k / 50 for k in range(1, 50)), 0.5),
    (tuple(k / 20 for k in range(1, 20)), 0.5),
    ((0.05, *(k / 10 for k in range(1, 10))), 0.5),
    ((0.05, 0.1, 0.2, 0.3, 0.5, 0.7), 0.9),
    ((0.2, 0.5), 0.9),
    ((0.5,), 0.9),
)


@lru_cache(maxsize=512)
def tuned_ladder(request: Request, *, finest: bool = True) -> tuple[Ladder, Overshoots] | None:
    """The tightest ladder whose risk of an early stop is acceptable, if there is one.

    Unless it must be the `finest`, it has few default levels. Its first level is the same.
    """
    wanted = request.levels or (request.alpha,)
    for first in (level for level in wanted if level <= request.alpha):
        if request.levels is None:
            tiers = [([x for x in tier if x > 1.2 * first], part) for tier, part in _TIERS]
            tiers = tiers if finest else tiers[::-1]
        else:
            tiers = [([level for level in wanted if level > first], float("inf"))]
        any_later = any(levels for levels, _ in tiers)
        choice = _first_rung(request, first, later=True) if any_later else None
        for levels, part in tiers:
            if choice and levels and (built := _ladder(request, choice, first, levels, part)):
                return built
    choice = _first_rung(request, request.alpha, later=False)
    return _ladder(request, choice, request.alpha, [], 0.0) if choice else None


def _first_rung(request: Request, level: float, *, later: bool) -> Choice | None:
    rows = request.rows

    def headroom(shares: Shares) -> float:
        if shares.offsets.a is None and not request.confidence:
            # An estimate: the exact target is found once, at the end.
            return level * (rows + 1) - shares.offsets.mean - 1 / FRACTIONS
        return first_target(level, rows, shares.offsets, request.confidence)

    if hopeless(level, rows, request.epsilon):
        return None
    candidates = ladder_shares(min(request.epsilon, MOST_EPSILON), request.delta, later=later)
    return choose(candidates, headroom, Aim(request, level, rows, 1, (1,) if later else (1, 2, 4)))


def _ladder(
    request: Request, choice: Choice, first: float, levels: Sequence[float], part: float
) -> tuple[Ladder, Overshoots] | None:
    """None if a later level's overshoot would be more than `part` of the gap below it."""
    shares, grid, rows = choice.shares, choice.grid, request.rows
    offsets = shares.offsets
    target = first_target(first, rows, offsets, request.confidence)
    rungs = [Rung(first, target, first_scan(shares, target, grid, unit=1))]
    overshoots = [choice.overshoot]
    mean = float(np.arange(len(offsets.later)) @ offsets.later)
    weights = [len(levels) if level == request.alpha else 1 for level in levels]
    for level, weight in zip(levels, weights, strict=True):
        rate = shares.later * weight / sum(weights)
        later = later_target(level, rows, offsets, rate, [rung.target for rung in rungs])
        if later is None or rate < LEAST_RATE:
            if request.levels is None or level == request.alpha:
                return None
            continue
        stride = max(round(ideal_spacing(rate) / (grid.share(level) * rows)), 1)
        lag = expected_lag(rate, stride * grid.share(level) * rows) + 1 / expm1(rate)
        overshoots.append(rank(level, rows) - later - mean + lag)
        if overshoots[-1] > part * (level - rungs[-1].level) * (rows + 1):
            return None
        lowest = max(floor(later) - ceil((log(grid.size) + DEPTH) / rate), 0)
        rungs.append(
            Rung(level, later, Scan(rate, lowest, ceil(later) + offsets.highest[1], stride))
        )
    released = tuple(rung.level for rung in rungs)
    forecast = Overshoots(released, tuple(overshoots), choice.risk, shares.spread)
    return Ladder(grid.knots, offsets, tuple(rungs)), forecast

"""Levels, shares and grid for a ladder, chosen from public values alone.

Nothing here can affect privacy or coverage: any shares cost what `Ladder.epsilon` says, and the
targets are computed for the shares chosen. The choices affect how tight a release is.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from math import ceil, exp, expm1, floor, log, sinh

import numpy as np

from fedcredal.conformal.contour import decimal, rank
from fedcredal.conformal.grid import Domain, Grid
from fedcredal.privacy.class_ladder import ClassLadders, ClassRung
from fedcredal.privacy.ladder import FRACTIONS, Ladder, Rung
from fedcredal.privacy.scan import LEAST_RATE, Scan
from fedcredal.privacy.shares import Shares, class_shares, ladder_shares
from fedcredal.privacy.targets import class_target, first_target, later_target

# Beyond this, more epsilon cannot tighten a release, so it is not spent.
MOST_EPSILON = 32.0
# Default later levels, finest first, with the part of the gap between levels that the expected
# overshoot may take. The lists are nested so that sites of different sizes share levels.
_TIERS = (
    (tuple(k / 20 for k in range(1, 20)), 0.05),
    ((0.05, *(k / 10 for k in range(1, 10))), 0.05),
    ((0.05, 0.1, 0.2, 0.3, 0.5, 0.7), 0.9),
    ((0.2, 0.5), 0.9),
    ((0.5,), 0.9),
)
# In a hull the largest of many thresholds counts, so spread costs rows too.
_COST_OF_SPREAD = 0.1
# A floor this many factors of e below the target is as good as none.
_DEPTH = 30.0


@dataclass(frozen=True)
class Request:
    """The public values that settle a mechanism. No delta asks for `coverage`."""

    rows: int
    domain: Domain
    alpha: float
    epsilon: float
    delta: float | None
    risk: float
    levels: tuple[float, ...] | None = None


@dataclass(frozen=True)
class Forecast:
    """Each level's expected overshoot in rows, and the chance of stopping above every score."""

    levels: tuple[float, ...]
    overshoots: tuple[float, ...]
    risk: float


@dataclass(frozen=True)
class _Choice:
    shares: Shares
    grid: Grid
    overshoot: float
    risk: float


def tuned_ladder(request: Request) -> tuple[Ladder, Forecast] | None:
    """The tightest ladder whose risk of an early stop is acceptable, if there is one."""
    wanted = request.levels or (request.alpha,)
    for first in (level for level in wanted if level <= request.alpha):
        if request.levels is None:
            tiers = [([x for x in tier if x > 1.2 * first], part) for tier, part in _TIERS]
        else:
            tiers = [([level for level in wanted if level > first], float("inf"))]
        choice = _first_rung(request, first, later=True) if tiers[0][0] else None
        for levels, part in tiers:
            if choice and levels and (built := _ladder(request, choice, first, levels, part)):
                return built
    choice = _first_rung(request, request.alpha, later=False)
    return _ladder(request, choice, request.alpha, [], 0.0) if choice else None


def tuned_class_ladders(request: Request, classes: int) -> tuple[ClassLadders, Forecast] | None:
    """Ladders tuned to a class of average size. Several levels divide the budget equally."""
    levels = request.levels or (request.alpha,)
    epsilon = min(request.epsilon / len(levels), MOST_EPSILON)
    delta = request.delta and request.delta / len(levels)
    rows = request.rows // classes
    rungs, choices = [], []
    for level in levels:
        share = _share(level)
        choice = _choose(
            () if _hopeless(level, rows, epsilon) else class_shares(epsilon, delta, share),
            partial(_class_headroom, share, rows),
            _Aim(request, level, rows, share.denominator, coarsenings=(1, 2, 4)),
        )
        if choice is None:
            if level == request.alpha:
                return None
            continue
        choices.append((level, share, choice))
    grid = next(choice.grid for level, _, choice in choices if level == request.alpha)
    for level, share, choice in choices:
        target = class_target(share, choice.shares.offsets)
        scan = _first_scan(choice.shares, target, grid, share.denominator)
        rungs.append(ClassRung(share, choice.shares.offsets, Rung(level, target, scan)))
    forecast = Forecast(
        tuple(level for level, _, _ in choices),
        tuple(choice.overshoot for _, _, choice in choices),
        max(choice.risk for _, _, choice in choices),
    )
    return ClassLadders(classes, grid.knots, tuple(rungs)), forecast


def _hopeless(level: float, rows: int, epsilon: float) -> bool:
    """No shares can work: even the smallest grid's empty knots outweigh the target."""
    return level * (rows + 1) * min(epsilon, MOST_EPSILON) < 2


def _class_headroom(share: Fraction, rows: int, shares: Shares) -> float:
    return class_target(share, shares.offsets) + share.numerator * (rows + 1)


def _share(level: float) -> Fraction:
    """The level, rounded down if need be to a fraction with a small denominator."""
    if decimal(level).denominator <= 200:
        return decimal(level)
    if level < 0.1:
        return Fraction(1, ceil(1 / decimal(level)))
    return Fraction(floor(decimal(level) * 200), 200)


@dataclass(frozen=True)
class _Aim:
    request: Request
    level: float
    rows: int
    unit: int
    coarsenings: tuple[int, ...]


def _first_rung(request: Request, level: float, *, later: bool) -> _Choice | None:
    rows = request.rows

    def headroom(shares: Shares) -> float:
        if shares.offsets.a is None:  # An estimate: the exact target is found once, at the end.
            return level * (rows + 1) - shares.offsets.mean - 1 / FRACTIONS
        return first_target(level, rows, shares.offsets)

    if _hopeless(level, rows, request.epsilon):
        return None
    candidates = ladder_shares(min(request.epsilon, MOST_EPSILON), request.delta, later=later)
    return _choose(
        candidates, headroom, _Aim(request, level, rows, 1, (1,) if later else (1, 2, 4))
    )


def _choose(
    candidates: Sequence[Shares], headroom: Callable[[Shares], float], aim: _Aim
) -> _Choice | None:
    choices = []
    exact = rank(aim.level, aim.rows)
    for shares in (shares for shares in candidates if shares.rate >= LEAST_RATE):
        rate, room = shares.rate * aim.unit, headroom(shares)
        for coarsening in aim.coarsenings:
            share = coarsening * _spacing(rate) / aim.rows if aim.rows else 1.0
            grid = Grid.spaced(aim.request.domain, aim.level, share)
            if (risk := shares.early_stop(floor(room), grid.size)) <= aim.request.risk:
                aimed = (room + shares.offsets.mean - 1) / aim.unit + 1
                lag = _lag(rate, grid.share(aim.level) * aim.rows) - (aim.unit - 1) / aim.unit / 2
                choices.append(_Choice(shares, grid, exact - aimed + lag, risk))
                break
    return min(
        choices,
        key=lambda c: c.overshoot + _COST_OF_SPREAD * c.shares.spread / aim.unit,
        default=None,
    )


def _ladder(
    request: Request, choice: _Choice, first: float, levels: Sequence[float], part: float
) -> tuple[Ladder, Forecast] | None:
    """None if a later level's overshoot would be more than `part` of the gap below it."""
    shares, grid, rows = choice.shares, choice.grid, request.rows
    offsets = shares.offsets
    target = first_target(first, rows, offsets)
    rungs = [Rung(first, target, _first_scan(shares, target, grid, unit=1))]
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
        stride = max(round(_spacing(rate) / (grid.share(level) * rows)), 1)
        lag = _lag(rate, stride * grid.share(level) * rows) + 1 / expm1(rate)
        overshoots.append(rank(level, rows) - later - mean + lag)
        if overshoots[-1] > part * (level - rungs[-1].level) * (rows + 1):
            return None
        lowest = max(floor(later) - ceil((log(grid.size) + _DEPTH) / rate), 0)
        rungs.append(
            Rung(level, later, Scan(rate, lowest, ceil(later) + offsets.highest[1], stride))
        )
    forecast = Forecast(tuple(rung.level for rung in rungs), tuple(overshoots), choice.risk)
    return Ladder(grid.knots, offsets, tuple(rungs)), forecast


def _first_scan(shares: Shares, target: float, grid: Grid, unit: int) -> Scan:
    depth = ceil((log(grid.size) + 5) / shares.rate + _DEPTH / shares.offsets.fall)
    return Scan(
        shares.rate, floor(target) - depth, ceil(target) + shares.offsets.highest[0], unit=unit
    )


def _spacing(rate: float) -> float:
    """Rows between knots. The lag is least near 1.1 / rate, and grows more slowly below it."""
    return 0.4 / sinh(rate / 2)


def _lag(rate: float, spacing: float) -> float:
    """About how many rows short of its bar a scan stops, for evenly spaced scores."""
    crowding = spacing * 2 * sinh(rate / 2)
    return -log(-expm1(-crowding)) / (2 * sinh(rate / 2)) + spacing / 2 - exp(-rate / 2) / 2

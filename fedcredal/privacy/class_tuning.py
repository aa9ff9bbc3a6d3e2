"""Per-class ladders, chosen from public values alone."""

from fractions import Fraction
from functools import partial
from math import ceil, floor

from fedcredal.conformal.contour import decimal
from fedcredal.privacy.choice import (
    MOST_EPSILON,
    Aim,
    Forecast,
    Request,
    choose,
    first_scan,
    hopeless,
)
from fedcredal.privacy.class_ladder import ClassLadders, ClassRung
from fedcredal.privacy.ladder import Rung
from fedcredal.privacy.shares import Shares, class_shares
from fedcredal.privacy.targets import class_target

_FINEST = 200


def tuned_class_ladders(request: Request, classes: int) -> tuple[ClassLadders, Forecast] | None:
    """Ladders tuned to a class of average size. Several levels divide the budget equally."""
    levels = request.levels or (request.alpha,)
    epsilon = min(request.epsilon / len(levels), MOST_EPSILON)
    delta = request.delta and request.delta / len(levels)
    rows = request.rows // classes
    rungs, choices = [], []
    for level in levels:
        share = _share(level)
        choice = choose(
            () if hopeless(level, rows, epsilon) else class_shares(epsilon, delta, share),
            partial(_class_headroom, share, rows),
            Aim(request, level, rows, share.denominator, coarsenings=(1, 2, 4)),
        )
        if choice is None:
            if level == request.alpha:
                return None
            continue
        choices.append((level, share, choice))
    grid = next(choice.grid for level, _, choice in choices if level == request.alpha)
    for level, share, choice in choices:
        target = class_target(share, choice.shares.offsets)
        scan = first_scan(choice.shares, target, grid, share.denominator)
        rungs.append(ClassRung(share, choice.shares.offsets, Rung(level, target, scan)))
    forecast = Forecast(
        tuple(level for level, _, _ in choices),
        tuple(choice.overshoot for _, _, choice in choices),
        max(choice.risk for _, _, choice in choices),
    )
    return ClassLadders(classes, grid.knots, tuple(rungs)), forecast


def _class_headroom(share: Fraction, rows: int, shares: Shares) -> float:
    return class_target(share, shares.offsets) + share.numerator * (rows + 1)


def _share(level: float) -> Fraction:
    """The level, rounded down if need be to a fraction with a small denominator."""
    exact = decimal(level)
    near = max(Fraction(floor(exact * steps), steps) for steps in range(1, _FINEST + 1))
    return max(near, Fraction(1, ceil(1 / exact)))

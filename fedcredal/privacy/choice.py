"""The shares and the grid for a first level, chosen by their predicted overshoot."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import ceil, exp, expm1, floor, log, sinh

from fedcredal.conformal.contour import rank
from fedcredal.conformal.grid import Domain, Grid
from fedcredal.privacy.scan import LEAST_RATE, Scan
from fedcredal.privacy.shares import Shares

# Beyond this, more epsilon cannot tighten a release, so it is not spent.
MOST_EPSILON = 32.0
# In a hull the largest of many thresholds counts, so spread costs rows too.
_COST_OF_SPREAD = 0.1
# A floor this many factors of e below the target is as good as none.
DEPTH = 30.0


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
    confidence: float | None = None


@dataclass(frozen=True)
class Overshoots:
    """Each level's expected overshoot in rows, the chance of stopping above every score, and
    the first level's standard deviation in rows."""

    levels: tuple[float, ...]
    rows: tuple[float, ...]
    risk: float
    spread: float


@dataclass(frozen=True)
class Choice:
    """Shares and a grid for a first level, with its expected overshoot in rows and its risk."""

    shares: Shares
    grid: Grid
    overshoot: float
    risk: float


@dataclass(frozen=True)
class Aim:
    """A first level at a site or class of `rows` rows, and how much coarser its grid may get."""

    request: Request
    level: float
    rows: int
    unit: int
    coarsenings: tuple[int, ...]


def hopeless(level: float, rows: int, epsilon: float) -> bool:
    """No shares can work: even the smallest grid's empty knots outweigh the target."""
    return level * (rows + 1) * min(epsilon, MOST_EPSILON) < 2


def choose(
    candidates: Sequence[Shares], headroom: Callable[[Shares], float], aim: Aim
) -> Choice | None:
    """The tightest candidate within the risk. `headroom` is its target above an empty knot."""
    choices = []
    exact = rank(aim.level, aim.rows)
    for shares in (shares for shares in candidates if shares.rate >= LEAST_RATE):
        rate, room = shares.rate * aim.unit, headroom(shares)
        for coarsening in aim.coarsenings:
            share = coarsening * ideal_spacing(rate) / aim.rows if aim.rows else 1.0
            grid = Grid.spaced(aim.request.domain, aim.level, share)
            # An empty knot weighs as much as the scan's floor, however far below it lies.
            risk = shares.early_stop(min(floor(room), _depth(shares, grid)), grid.size)
            if risk <= aim.request.risk:
                aimed = (room + shares.offsets.mean - 0.5) / aim.unit + 0.5
                lag = expected_lag(rate, grid.share(aim.level) * aim.rows)
                choices.append(Choice(shares, grid, exact - aimed + lag, risk))
                break
    return min(
        choices,
        key=lambda c: c.overshoot + _COST_OF_SPREAD * c.shares.spread / aim.unit,
        default=None,
    )


def first_scan(shares: Shares, target: float, grid: Grid, unit: int) -> Scan:
    lowest, highest = floor(target) - _depth(shares, grid), ceil(target) + shares.offsets.highest[0]
    return Scan(shares.rate, lowest, highest, unit=unit)


def _depth(shares: Shares, grid: Grid) -> int:
    return ceil((log(grid.size) + 5) / shares.rate + DEPTH / shares.offsets.fall)


def ideal_spacing(rate: float) -> float:
    """Rows between knots. The lag is least near 1.1 / rate, and grows more slowly below it."""
    return 0.4 / sinh(rate / 2)


def expected_lag(rate: float, spacing: float) -> float:
    """About how many rows short of its bar a scan stops, for evenly spaced scores."""
    crowding = spacing * 2 * sinh(rate / 2)
    return -log(-expm1(-crowding)) / (2 * sinh(rate / 2)) + spacing / 2 - exp(-rate / 2) / 2

"""What a study's members can expect at their sizes, and how much they would need."""

from bisect import bisect_left
from functools import lru_cache
from math import floor, log

from fedcredal.inputs.arrays import MOST_ROWS
from fedcredal.schemes.scheme import Forecast, Scheme, Size
from fedcredal.study.roster import Roster
from fedcredal.study.study import Study

EPSILONS = (
    *(0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.6, 0.75, 1.0, 1.25, 1.5),
    *(2.0, 2.5, 3.0, 3.5, 4.0, 5.0, 6.0, 8.0, 10.0, 12.0, 16.0),
)
# Beyond this many sizes, a site's figures are those of a round size just below its own.
_FEW_SIZES = 50


@lru_cache(maxsize=4096)
def forecast_for(scheme: Scheme, size: Size) -> Forecast | None:
    return scheme.forecast(size)


def _enough(scheme: Scheme, size: Size, useful: bool) -> bool:
    forecast = forecast_for(scheme, size)
    return forecast is not None and (forecast.useful or not useful)


@lru_cache(maxsize=256)
def least_rows(
    scheme: Scheme, epsilon: float | None, draws: int = 1, *, useful: bool = False
) -> int | None:
    """The fewest rows (or people) that give a bounded region, or a `useful` one."""

    def enough(rows: int) -> bool:
        return _enough(scheme, Size(rows, epsilon, draws), useful)

    top = next(filter(enough, (min(2**k, MOST_ROWS) for k in range(MOST_ROWS.bit_length() + 1))), 0)
    return bisect_left(range(top), True, top // 2 + 1, key=enough) if top else None


def least_epsilon(
    scheme: Scheme, size: Size, sites_epsilon: float | None, *, useful: bool = False
) -> float | None:
    """The least round epsilon that would do in place of `sites_epsilon`, which gave this size."""
    if not (size.rows and size.epsilon and sites_epsilon):
        return None
    sizes = [Size(size.rows, size.epsilon / sites_epsilon * e, size.draws) for e in EPSILONS]
    k = bisect_left(sizes, True, key=lambda each: _enough(scheme, each, useful))
    return EPSILONS[k] if k < len(EPSILONS) else None


def member_forecasts(
    study: Study, roster: Roster
) -> tuple[dict[str, Forecast | None], dict[str, Forecast | None]]:
    """The forecasts of the lone sites, and of the pools, whose sizes are stated."""
    sizes = set(roster.alone.values())
    forecast = forecast_for if len(sizes) <= _FEW_SIZES else _rough_forecast
    of_size = {size: forecast(study.scheme, size) for size in sizes}
    return {site: of_size[size] for site, size in roster.alone.items()}, {
        pool: forecast_for(study.assembly.pool_scheme or study.scheme, size)
        for pool in roster.pools
        if (size := roster.pool_size(pool)[0]).rows
    }


def _rough_forecast(scheme: Scheme, size: Size) -> Forecast | None:
    """A forecast at a round size up to a tenth smaller, possible and useful just if this one is."""
    least = [least_rows(scheme, size.epsilon, useful=useful) for useful in (False, True)]
    marks = [int(1.1 ** floor(log(size.rows, 1.1))), *(n for n in least if n and n <= size.rows)]
    return forecast_for(scheme, size._replace(rows=max(marks)))

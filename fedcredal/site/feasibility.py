"""The search for a study that works, behind both a site's refusals and `plan`."""

from bisect import bisect_left
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from fedcredal.errors import InputError
from fedcredal.inputs.arrays import MOST_ROWS
from fedcredal.schemes.pool import PoolScheme
from fedcredal.schemes.scheme import Forecast, Scheme, Size
from fedcredal.study.roster import Roster
from fedcredal.study.study import Study

_EPSILONS = [0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.6, 0.75, 1.0, 1.25, 1.5]
_EPSILONS += [2.0, 2.5, 3.0, 3.5, 4.0, 5.0, 6.0, 8.0, 10.0, 12.0, 16.0]
# The changes of one key that are tried for a site that is alone, and for a pool.
_SITE_CHANGES: dict[str, dict[str, object]] = {
    'guarantee = "coverage"': {"guarantee": "coverage"},
    "per_class = false": {"per_class": False, "class_shares": None},
    "risk = 0.01, a 1% chance at each such site that the region is useless": {"risk": 0.01},
}
_POOL_CHANGES: dict[str, dict[str, object]] = {
    "risk = 0.001, that chance of a useless region": {"risk": 0.001}
}


class Needs(NamedTuple):
    """The fewest rows and the least epsilon, each enough by itself. None means that none is."""

    rows: int | None
    epsilon: float | None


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


def needs(
    scheme: Scheme, size: Size, *, useful: bool = False, sites_epsilon: float | None = None
) -> Needs:
    """What a member needs for a bounded region, or a `useful` one. Epsilon is round, up to 16.

    For a pool, give the `sites_epsilon` that its size stems from. The result is then theirs too.
    """
    rows = least_rows(scheme, size.epsilon, size.draws, useful=useful)
    if not (size.rows and size.epsilon):
        return Needs(rows, None)
    scale = size.epsilon / (sites_epsilon or size.epsilon)
    sizes = [Size(size.rows, scale * epsilon, size.draws) for epsilon in _EPSILONS]
    k = bisect_left(sizes, True, key=lambda each: _enough(scheme, each, useful))
    return Needs(rows, _EPSILONS[k] if k < len(_EPSILONS) else None)


def with_keepers(roster: Roster) -> Roster:
    """The roster as if it had two keepers, if it is private and has none. It is for sizes only."""
    return roster if roster.keepers or not roster.epsilon else replace(roster, keepers=("", ""))


def remedies(study: Study, size: Size, pool: str | None = None) -> list[str]:
    """In words, the single changes that would let a site, or this `pool`, answer at this size."""
    pooled = pool is not None

    def scheme_of(study: Study) -> Scheme:
        return (pooled and study.assembly.pool_scheme) or study.scheme

    scheme, found = scheme_of(study), []
    rows, epsilon = needs(scheme, size, sites_epsilon=study.epsilon if pooled else None)
    if scheme.poolable and not pooled:
        found.append("a pool for it, which `fedcredal plan` can choose")
    if pool and not study.keepers:
        kept = with_keepers(study.roster).pool_size(pool)[0]
        if forecast_for(scheme, kept._replace(rows=size.rows)):
            found.append("two `keepers` to add the noise once (`fedcredal keeper create`)")
    if rows:
        found.append(f"{'' if pooled else 'at least '}{rows:,} {study.units}")
    if epsilon:
        found.append(f"epsilon = {epsilon:g}")
    if lacks_range(scheme):
        found.append("perhaps only a `threshold_range`")
    for text, keys in (_POOL_CHANGES if pooled else _SITE_CHANGES).items():
        with suppress(InputError):  # Not every study can take every change.
            if forecast_for(scheme_of(study.replace(**keys)), size):
                found.append(text)
    return found


def lacks_range(scheme: Scheme | None) -> bool:
    """Whether this is a pool that a `threshold_range` would make tighter."""
    return isinstance(scheme, PoolScheme) and not all(scheme.spans)

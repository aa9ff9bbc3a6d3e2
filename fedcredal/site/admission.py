"""Whether a study may be answered, and which other study would work if it may not.

It forecasts what sites and pools can expect at their sizes, searches for better studies, and admits
or refuses a site. Only public values are read, so a refusal says nothing about the rows.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import islice
from math import floor, log, sqrt
from typing import Any

import numpy as np
from pydantic import TypeAdapter
from scipy.special import log_ndtr

from fedcredal.data.arrays import MOST_ROWS
from fedcredal.data.names import listed
from fedcredal.data.values import Name, explained
from fedcredal.errors import InputError, TooFewRowsError
from fedcredal.study.roster import ONE_POOL, Roster
from fedcredal.study.schemes.scheme import Forecast, Method, Scheme, Size, useful_part
from fedcredal.study.study import Study, setting
from fedcredal.study.wording import measure

# The round values that advice chooses from.
EPSILONS = (
    *(0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.6, 0.75, 1.0, 1.25, 1.5),
    *(2.0, 2.5, 3.0, 3.5, 4.0, 5.0, 6.0, 8.0, 10.0, 12.0, 16.0),
)
# Beyond this many sizes, a site's figures are those of a round size just below its own.
_FEW_SIZES = 50
# Beyond this, a study protects too little to be advised.
_MOST_EPSILON = 4
# With more different sizes than this, pools are cut only at round ones.
_MOST_SIZES_TRIED = 30
_ROUND_SIZES = [int(step * 10**power) for power in range(1, 9) for step in (1, 1.5, 2, 3, 4, 5, 7)]
# Rough sizes, and rows that are surveyed or held back, leave at least this part of what was stated.
_AS_STATED = 0.5
_NAME: TypeAdapter[str] = TypeAdapter(Name)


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


@dataclass(frozen=True)
class Alternative:
    """A study that every member of a known size can answer: `study.replace(**changes)`.

    If `keepers` is true, it needs two of them as well. It covers `alone` sites each by itself, and
    `pooled` sites in pools. `coverage` is the highest that a member's own rule is expected to have.
    `excess` is the part of the miss rate that the shared rule would lose if all sites were alike,
    and `tight` says that pooling more sites would gain little.
    """

    changes: dict[str, Any]
    keepers: bool
    alone: int
    pooled: int
    coverage: float
    useful: bool
    text: str
    excess: float = field(repr=False)
    tight: bool = field(repr=False)


def alternatives(study: Study) -> Iterator[Alternative]:
    """The studies that would work at the stated sizes, the best first. `plan` prints them all.

    Those that keep the study's epsilon and its risk come first. Among them the useful ones lead,
    then those that need no keepers, and then those that cover the most sites alone.
    """
    plain = _arrangements(study)
    yield from (each for each in plain if each.useful)
    has_pool = study.roster.pools or not any(each.useful and not each.pooled for each in plain)
    may_keep = has_pool and study.private and not study.keepers
    kept = _arrangements(study, keepers=True) if may_keep else []
    rest = [each for each in plain if not each.useful] + [each for each in kept if each.pooled][:1]
    yield from sorted(rest, key=lambda each: not each.useful)
    if study.private and not any(each.useful for each in plain):
        dearer = filter(None, (_dearer(study, keys) for keys in guarantees(study).values()))
        yield from sorted(dearer, key=lambda each: (each.pooled, each.changes["epsilon"]))
    if not _tried(study, {}):
        riskier = filter(None, (_tried(study, {"risk": risk}) for risk in (0.001, 0.01)))
        yield from islice(riskier, 1)


def best(study: Study, found: Iterable[Alternative]) -> tuple[dict[str, Any], str]:
    """The best changes that need no keepers, and the advice, which offers keepers if they lead."""
    lead = ""
    for each in found:
        if not each.keepers:
            return each.changes, lead + each.text
        lead = f"{each.text} Without keepers: "
    pool = "a pool with more sites, " if study.scheme.poolable else ""
    return {}, f"{lead}It takes {pool}more {study.units}, a larger alpha or a larger epsilon."


def guarantees(study: Study) -> dict[str, dict[str, Any]]:
    """The changes that give each guarantee with no named pool, the study's own first."""
    keys: dict[str, dict[str, Any]] = {
        "superset": {"guarantee": "superset", "pools": None, "delta": study.delta or 1e-6},
        "coverage": {"guarantee": "coverage", "pools": None},
        "pooled": dict(ONE_POOL),
    }
    return {name: keys[name] for name in (study.guarantee, *(keys if study.private else ()))}


def poolings(
    study: Study, keys: Mapping[str, Any], *, keepers: bool = False
) -> Iterator[Alternative]:
    """The ways to pool the smallest sites that work with these changes, from none to all."""
    sizes = {site: rows for site, rows in study.roster.sites.items() if rows}
    name = "small sites" if "small sites" not in study.roster.sites else "pool of small sites"
    cuts = set(sizes.values()) if len(set(sizes.values())) <= _MOST_SIZES_TRIED else _ROUND_SIZES
    pools = {tuple(sorted(site for site in sizes if sizes[site] < cut)) for cut in cuts}
    some = [{**keys, "pools": {name: p}} for p in sorted(pools, key=len) if 1 < len(p) < len(sizes)]
    options = [keys] if keys["guarantee"] == "pooled" else [keys, *some, ONE_POOL]
    return filter(None, (_tried(study, option, keepers=keepers) for option in options))


def _arrangements(study: Study, *, keepers: bool = False) -> list[Alternative]:
    """The best way to pool under each guarantee, and the study's own if it would gain keepers."""
    found = [_tried(study, {}, keepers=True)] if keepers else []
    found += [_chosen(study, keys, keepers=keepers) for keys in guarantees(study).values()]
    distinct = {each.text: each for each in found if each}
    return sorted(distinct.values(), key=lambda each: (not each.useful, each.pooled))


def _chosen(study: Study, keys: Mapping[str, Any], *, keepers: bool) -> Alternative | None:
    """The fewest sites to pool for a tight rule, or else for one that is nearly the tightest."""
    loose = []
    for each in poolings(study, keys, keepers=keepers):
        if each.tight:
            return each
        loose.append(each)
    near = min((each.excess for each in loose), default=0.0) + _allowed(study) / 4
    return next((each for each in loose if each.excess <= near), None)


def _dearer(study: Study, keys: Mapping[str, Any]) -> Alternative | None:
    """These changes, with the least round epsilon that makes them useful."""
    options = [
        {**keys, "epsilon": e} for e in EPSILONS if (study.epsilon or 0) < e <= _MOST_EPSILON
    ]
    k = bisect_left(options, True, key=lambda each: getattr(_tried(study, each), "useful", False))
    return _tried(study, options[k]) if k < len(options) else None


def _tried(study: Study, keys: Mapping[str, Any], *, keepers: bool = False) -> Alternative | None:
    """The study with these keys, or None if it is not valid or some member could not answer it."""
    changes = {key: value for key, value in keys.items() if value != getattr(study, key)}
    try:
        changed = study.replace(**changes)
    except InputError:
        return None
    roster = replace(changed.roster, keepers=("", "")) if keepers else changed.roster
    if len(roster.sites) == 1 and changes.get("guarantee") == "pooled":
        return None  # A site cannot be pooled with itself.
    if not all(forecast_for(changed.scheme, size) for size in roster.smallest.values()):
        return None
    alone, pools = member_forecasts(changed, roster)
    forecasts = list(filter(None, [*alone.values(), *pools.values()]))
    pooled = sum(map(len, roster.pools.values()))
    useful = all(forecast.useful for forecast in forecasts)
    # A pool with a site of unknown size is admitted only if the known rows make it useful.
    doubtful = not (useful or all(roster.pool_size(pool)[1] for pool in roster.pools))
    if not forecasts or len(forecasts) < len(alone) + len(pools) or doubtful:
        return None
    excess, coverage = _excess(forecasts), max(forecast.coverage for forecast in forecasts)
    # Sites that are large enough to add little to the hull are never pooled for its sake.
    large = bool(alone) and all(
        f.overshoot + 2 * sqrt(f.alpha * (1 - f.alpha) * f.rows)
        <= _allowed(study) * f.alpha * f.rows
        for f in filter(None, alone.values())
    )
    tight = useful and (not pooled or large or excess <= _allowed(study))
    text = _in_words(changed, changes, keepers=keepers)
    text += f" The highest expected {measure(study)} would be {coverage:.1%}."
    return Alternative(changes, keepers, len(alone), pooled, coverage, useful, text, excess, tight)


def _allowed(study: Study) -> float:
    return useful_part(lenient=bool(study.strata.divided or study.confidence))


def _excess(forecasts: list[Forecast]) -> float:
    """The part of alpha by which the least of these miss rates, each normal, falls short of it."""
    parts = np.linspace(0, 3, 601)
    log_all_above = sum(
        count * log_ndtr((1 - each.coverage - parts * each.alpha) / each.deviation)
        for each, count in Counter(forecasts).items()
    )
    return 1 - float(np.trapezoid(np.exp(log_all_above), parts))


def _in_words(changed: Study, changes: Mapping[str, Any], *, keepers: bool) -> str:
    """What to do to get the `changed` study, and what that gives up."""
    lines = [setting(k, v) for k, v in changes.items() if v is not None and k != "pools"]
    pool = next(iter((changes.get("pools") or {}).values()), ())
    unranged = changed.assembly.pool_scheme and changed.assembly.pool_scheme.tightened_by
    sentences = [
        keepers and "Add two `keepers` (`fedcredal keeper create`).",
        lines and f"Set {' and '.join(lines)}.",
        *(f"Take out `{key}`." for key, value in changes.items() if value is None),
        pool and f"Pool the {len(pool):,} smallest sites, to be covered together: {listed(pool)}.",
        not (changes or keepers) and "Keep the study as it is.",
        changed.roster.open_pool and "Single sites are NOT covered.",
        "risk" in changes and "That is the chance that a member's region is useless.",
        unranged and "A `threshold_range` would make the pool much tighter (`init --range-from`).",
    ]
    return " ".join(str(sentence) for sentence in sentences if sentence)


def site_name(site: str, what: str = "site") -> str:
    """The name of a site or a cohort, checked and spelled as releases spell it."""
    with explained(f"invalid {what} name"):
        return _NAME.validate_python(site)


def missing_guess(study: Study) -> str | None:
    """The public guess that would show whether the study is worth its budget, if it has none."""
    of_strata = study.strata.missing_guess if study.private else None
    return study.scheme.missing_guess or of_strata


def check_guesses(study: Study) -> None:
    """Refuse a study that lacks a public guess.

    `per_class = true` may go without one, and its classes are then taken to be of equal size.
    """
    study.check_shares_are_used()
    groups = study.strata.groups
    optional = study.per_class is True and (groups is None or groups.guessed)
    if (guess := missing_guess(study)) and not optional:
        raise InputError(f"the study needs {guess}. Nothing was spent")


def admitted(study: Study, rows: int, site: str, spared: int = 0) -> Method:
    """The site's method, if it and every member of a stated size can answer the study.

    `spared` is how many of their stated rows the other sites of its pool will keep out.
    """
    if study.sites is not None and site not in study.sites:
        raise InputError(f"site {site!r} is not among the study's sites ({listed(study.sites)})")
    check_roster(study)
    site_size = study.roster.size(site, rows)
    if pool := study.roster.pool_of(site):
        _check_stated_size(study, pool, site, site_size)
        return _in_pool(study, pool, site_size, site, rows - spared)
    return _alone(study, site, site_size)


@lru_cache(maxsize=64)
def check_roster(study: Study) -> None:
    """Refuse a study that a member of a stated size cannot answer."""
    check_guesses(study)
    for site, size in study.roster.smallest.items():
        _alone(study, site, size)
    for pool in study.roster.pools if study.sites else ():
        size, known = study.roster.pool_size(pool)
        if known:
            _in_pool(study, pool, size)


def _alone(study: Study, site: str, size: Size) -> Method:
    if method := _method(study.scheme, size, size):
        return method
    noun = study.strata.noun
    rare = f", which gives too few of each listed {noun}" if noun else ", too few"
    raise TooFewRowsError(
        f"site {site!r} has {size.rows:,} {study.units}{rare} for an informative release with "
        f"guarantee = {study.guarantee!r}, epsilon = {size.epsilon:g} and alpha = {study.alpha:g}.",
        _remedy(study, study.scheme, size, {site: size.rows}),
        site=site,
    )


def _check_stated_size(study: Study, pool: str, site: str, site_size: Size) -> None:
    """Refuse a pooled site that is so far below its stated size that the pool may be too small.

    The pool's other sites are taken to be as far off.
    """
    stated, size = study.roster.sites.get(site), study.roster.pool_size(pool)[0]
    if not (study.private and stated) or site_size.rows >= _AS_STATED * stated:
        return
    if not _method(
        study.scheme_at(site), site_size, size._replace(rows=size.rows * site_size.rows // stated)
    ):
        raise TooFewRowsError(
            f"site {site!r} has {site_size.rows:,} {study.units}, but the study states "
            f"{stated:,}. If the other sites are as far off, the pool {pool!r} has too few.",
            "Nothing was spent. Correct the sizes in the study's `sites`, which voids no release",
        )


def _in_pool(
    study: Study, pool: str, site_size: Size, site: str | None = None, rows: int = 0
) -> Method:
    """A pooled site's method. If some sizes are unknown, the known rows must be useful alone."""
    scheme = study.assembly.pool_scheme or study.scheme
    size, known = study.roster.pool_size(pool, site, rows)
    method, forecast = _method(scheme, site_size, size), forecast_for(scheme, size)
    if method and (known or not study.private or (forecast and forecast.useful)):
        return method
    if not known:
        raise TooFewRowsError(
            f"the pool {pool!r} is known to have only {size.rows:,} {study.units}, which may be "
            "too few.",
            "Nothing was spent. State every site's size, even roughly, in the study's `sites`",
        )
    raise TooFewRowsError(
        f"the pool {pool!r} has {size.rows:,} {study.units} in all, too few for the noise of its "
        f"{'keepers' if study.keepers else 'sites'}.",
        _remedy(study, scheme, size, {site: rows} if site else {}),
    )


def _remedy(study: Study, scheme: Scheme, size: Size, actual: dict[str, int]) -> str:
    """What a member of this size lacks, and the best study for the `actual` and stated sizes."""
    sites = {**study.roster.sites, **{site: max(rows, 1) for site, rows in actual.items()}}
    sized = study.replace(sites=sites)
    changes, advice = best(sized, alternatives(sized))
    least = least_rows(scheme, size.epsilon, size.draws)
    enough = f" As it stands, it takes at least {least:,} {study.units}." if least else ""
    pools = changes.get("pools")
    lines = f" In the study file: {setting('pools', pools)}." if pools else ""
    return f"Nothing was spent.{enough} {advice}{lines} `fedcredal plan` shows what else would work"


@lru_cache(maxsize=4096)
def _method(scheme: Scheme, site_size: Size, member: Size) -> Method | None:
    return scheme.method(site_size, member)

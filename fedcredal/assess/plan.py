"""What a study would give at sites of known sizes. No data is read."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from fedcredal.assess.foresight import Foresight
from fedcredal.assess.rechecking import RecheckQuestion
from fedcredal.data.arrays import MOST_ROWS
from fedcredal.errors import InputError
from fedcredal.site.admission import (
    Alternative,
    alternatives,
    best,
    forecast_for,
    guarantees,
    least_epsilon,
    least_rows,
    member_forecasts,
    missing_guess,
    poolings,
)
from fedcredal.site.parts import held_count
from fedcredal.study.keys import MOST_SITES
from fedcredal.study.roster import Roster
from fedcredal.study.schemes.scheme import Forecast, Scheme, Size
from fedcredal.study.study import Study, check_study


@dataclass(frozen=True)
class Outlook:
    """One guarantee at the smallest site that is covered alone; for `pooled`, over all the rows.

    `coverage` is what to expect there, and `usual` its range in nine calibrations of ten.
    `overshoot` is the rows by which the threshold passes the exact one. These are None if no
    informative release is possible, or if no size is known.
    `least_*` make a release possible, and `useful_*` make it useful, each on its own. `note` says
    what the figures leave out.
    """

    guarantee: str
    rows: int | None
    coverage: float | None
    usual: tuple[float, float] | None
    overshoot: float | None
    useful: bool
    least_rows: int | None
    useful_rows: int | None
    least_epsilon: float | None
    useful_epsilon: float | None
    note: str | None


@dataclass(frozen=True)
class Plan:
    """What a study would give, and what to change. `plan` describes the fields."""

    outlooks: tuple[Outlook, ...]
    sites: dict[str, tuple[int, float | None]]
    pools: dict[str, tuple[int, float | None]]
    swing: tuple[float, float] | None
    chance_short: float | None
    feasible: bool | None
    useful: bool
    changes: dict[str, Any]
    advice: str
    alternatives: tuple[Alternative, ...]
    trades: tuple[Alternative, ...]
    keepers: str | None
    rechecks: tuple[Foresight, ...] = field(repr=False)


def plan(
    study: Study,
    rows: int | None = None,
    *,
    sites: int | None = None,
    hold_back: float = 0.0,
    recheck_rows: int | None = None,
    recheck_epsilon: float | None = None,
) -> Plan:
    """Foresee what a study will give, and say what to change. It needs no data, and costs nothing.

    Parameters
    ----------
    study : Study
    rows, sites : int, optional
        Plan for `sites` sites of `rows` rows each, and not for the sizes that the study states.
    hold_back : float
        The share of its rows that each site will keep out of its release.
    recheck_rows, recheck_epsilon : optional
        Of each site's later cohorts. By default they are those of its release.

    Returns
    -------
    Plan
        `advice` is in words, and `changes` holds it as keys for `study.replace(**changes)`.
        `feasible` and `useful` judge the study as it stands. `sites` and `pools` give each
        member's size and expected coverage, which is None if it cannot answer. For an alert,
        coverage is sensitivity. `swing` is the range of coverage in nine calibrations of ten, at
        the member where it varies most. `chance_short` is about the most that the chance can be
        that some member's coverage is below its target, in one calibration.
        `outlooks` compares the guarantees, the study's own first. `alternatives` are the other
        studies that would work, the best first, each with its `changes` and `text`. `trades` are
        all the ways of pooling the smallest sites under the advised guarantee, and `keepers` says
        what two would give. `changes` never holds keepers, whose keys only they can make.
        Each of `rechecks` says what `falls()` in coverage the smallest site or pool could see, by
        so many cohorts.

    Examples
    --------
    >>> plan(Study(score="absolute", epsilon=1), rows=400).changes
    {'guarantee': 'coverage'}
    >>> sizes = {"north": 4000, "south": 900, "isle": 60, "cove": 45}
    >>> plan(Study(score="lac", classes=[0, 1], epsilon=1, sites=sizes)).changes["pools"]
    {'small sites': ('cove', 'isle', 'south')}
    """
    check_study(study)
    if not (rows is None or 1 <= rows <= MOST_ROWS) or not (
        sites is None or 1 <= sites <= MOST_SITES
    ):
        raise InputError(f"there may be 1 to {MOST_ROWS:,} rows, and 1 to {MOST_SITES:,} sites")
    planned = _with_sizes(study, rows, sites, hold_back)
    roster = planned.roster
    alone, pools = member_forecasts(planned, roster)
    members = [*alone.values(), *pools.values()]
    feasible = all(members) if members else None
    forecasts = list(filter(None, members)) if feasible else []
    useful = bool(feasible) and all(forecast.useful for forecast in forecasts)
    found = list(alternatives(planned))
    changes, advice = _advice(planned, found, feasible=feasible, useful=useful)
    outlooks = []
    for keys in guarantees(study).values():
        with suppress(InputError):  # Not every study can take every guarantee.
            outlooks.append(outlook(study.replace(**keys).scheme, roster))
    return Plan(
        outlooks=tuple(outlooks),
        sites={} if rows else {s: (roster.alone[s].rows, _coverage(f)) for s, f in alone.items()},
        pools={p: (roster.pool_size(p)[0].rows, _coverage(f)) for p, f in pools.items()},
        swing=_usual_range(max(forecasts, key=lambda f: f.deviation)) if forecasts else None,
        chance_short=_chance_short(study, forecasts),
        feasible=feasible,
        useful=useful and not missing_guess(study),
        changes=changes,
        advice=advice,
        alternatives=tuple(each for each in found if each.changes or each.keepers),
        trades=tuple(
            poolings(
                planned, {"guarantee": changes.get("guarantee", study.guarantee), "pools": None}
            )
        ),
        keepers=next((each.text for each in found if each.keepers), None),
        rechecks=tuple(
            _recheck_foresight(planned, recheck_rows, recheck_epsilon) if feasible else ()
        ),
    )


def _advice(
    study: Study, found: list[Alternative], *, feasible: bool | None, useful: bool
) -> tuple[dict[str, Any], str]:
    changes: dict[str, Any] = {}
    if feasible is None:
        text = "State the sites' sizes in the study, or give --rows, to see what to expect."
    elif useful:
        caveat = " Single sites are NOT covered." if study.roster.open_pool else ""
        text = f"The study as it stands gives useful releases.{caveat}"
    else:
        changes, remedy = best(study, found)
        wide = study.task.words.costly
        text = f"{wide if feasible else 'Some site or pool has too few rows'}. {remedy}"
    if guess := missing_guess(study):
        text = f"Add {guess}." + (f" If they are all of one size: {text}" if changes else "")
    if feasible is not None and None in study.roster.sites.values():
        text += " The sites of unknown size could not be checked."
    return changes, text


def _with_sizes(study: Study, rows: int | None, sites: int | None, hold_back: float) -> Study:
    """The study with the sizes that will calibrate."""
    held_count(1, hold_back)  # A bad share is refused even if no size is known.
    stated = study.sites or {}
    if rows and (sites or not stated):
        study = study.replace(pools=None, site_epsilon=None)
        stated = dict.fromkeys(f"site {k}" for k in range(sites or 1))
    sizes = {site: rows or size for site, size in stated.items()}
    kept = {size: size and size - held_count(size, hold_back) for size in set(sizes.values())}
    sizes = {site: kept[size] for site, size in sizes.items()}
    return study if sizes == (study.sites or {}) else study.replace(sites=sizes)


def _coverage(forecast: Forecast | None) -> float | None:
    return forecast.coverage if forecast else None


def _chance_short(study: Study, members: list[Forecast]) -> float | None:
    """About the largest chance that some member's coverage is below its target.

    If any member is short, then so is the hardest under its own threshold. Any member may be the
    hardest, so this takes the largest of their chances.
    """
    if not members or not all(member.chance_short for member in members):
        return None
    chance = max(member.chance_short() for member in set(members) if member.chance_short)
    return min(1 - (1 - chance) ** len(study.strata), 1 - (study.confidence or 0))


def outlook(scheme: Scheme, roster: Roster) -> Outlook:
    sizes = [roster.size(site, rows) for site, rows in roster.sites.items() if rows]
    if scheme.guarantee == "pooled":
        size, epsilon = roster.pooled(sizes), roster.epsilon
        notes = ["figures are for the sites taken together. Single sites are NOT covered"]
    else:
        lone = roster.alone.values() or sizes or [Size(0, roster.epsilon)]
        size = min(lone, key=lambda each: each.rows * (each.epsilon or 1))
        epsilon, notes = size.epsilon, []
    forecast = forecast_for(scheme, size) if size.rows else None
    if forecast and forecast.stratum is not None:
        named = f"{forecast.stratum!r}, with about {forecast.rows:,} rows"
        labelled = f"the {forecast.rows:,} or so cases with a true label (`labelled_share`)"
        notes.append(f"figures are for {named if forecast.stratum else labelled}")
    return Outlook(
        guarantee=scheme.guarantee,
        rows=size.rows or None,
        coverage=forecast.coverage if forecast else None,
        usual=_usual_range(forecast) if forecast else None,
        overshoot=forecast.overshoot if forecast else None,
        useful=bool(forecast and forecast.useful),
        least_rows=least_rows(scheme, size.epsilon, size.draws),
        useful_rows=least_rows(scheme, size.epsilon, size.draws, useful=True),
        least_epsilon=least_epsilon(scheme, size, epsilon),
        useful_epsilon=least_epsilon(scheme, size, epsilon, useful=True),
        note="; ".join(filter(None, [*notes, forecast.note if forecast else None])) or None,
    )


def _usual_range(forecast: Forecast) -> tuple[float, float]:
    """The coverage in nine calibrations of ten, taken to be normal."""
    reach = 1.645 * forecast.deviation
    return forecast.coverage - reach, min(forecast.coverage + reach, 1.0)


def _recheck_foresight(study: Study, rows: int | None, epsilon: float | None) -> list[Foresight]:
    """What rechecks could show at the smallest site that is covered alone, and the smallest pool.

    Each site rechecks `rows` a cohort, or as many as it calibrates, at `epsilon` or the study's.
    """
    roster, found = study.roster, []
    epsilon = roster.epsilon if epsilon is None else epsilon
    if epsilon is None or not study.scoring.labelled:
        return []
    # This refuses an epsilon that no recheck would take.
    RecheckQuestion(study=study, thresholds=[0] * len(study.strata), epsilon=epsilon)
    members = len({roster.member_name(site) for site in roster.sites})
    if roster.alone:
        site, size = min(roster.alone.items(), key=lambda item: item[1].rows)
        found.append(Foresight(study, site, rows or size.rows, [epsilon], members, size))
    pools = {pool: size for pool in roster.pools if (size := roster.pool_size(pool)[0]).rows}
    if pools:
        pool, size = min(pools.items(), key=lambda item: item[1].rows)
        sites = roster.pools[pool]
        total = rows * len(sites) if rows else size.rows
        epsilons = [epsilon] * len(roster.keepers or sites)
        found.append(Foresight(study, sites[0], total, epsilons, members, size))
    return found

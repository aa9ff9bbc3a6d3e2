"""The search for a study that works. A refusal prints the best, and `plan` prints them all."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import islice
from math import sqrt
from typing import Any

import numpy as np
from scipy.special import log_ndtr

from fedcredal.errors import InputError
from fedcredal.inputs.names import listed
from fedcredal.schemes.scheme import Forecast, useful_part
from fedcredal.site.feasibility import EPSILONS, forecast_for, member_forecasts
from fedcredal.study.roster import ONE_POOL
from fedcredal.study.study import Study
from fedcredal.study.study_file import setting
from fedcredal.study.wording import measure

# Beyond this, a study protects too little to be advised.
_MOST_EPSILON = 4
# With more different sizes than this, pools are cut only at round ones.
_FEW_SIZES = 30
_ROUND_SIZES = [int(step * 10**power) for power in range(1, 9) for step in (1, 1.5, 2, 3, 4, 5, 7)]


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
    """The studies that would work at the stated sizes, the best first.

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
    cuts = set(sizes.values()) if len(set(sizes.values())) <= _FEW_SIZES else _ROUND_SIZES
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

"""What a predictor tells its user about its promise."""

from collections.abc import Mapping, Sequence
from decimal import ROUND_FLOOR, Context
from typing import Any

from fedcredal.conformal.contour import Contour, StepContour
from fedcredal.server.members import Member
from fedcredal.server.rates import Performance
from fedcredal.study.study import Study
from fedcredal.study.wording import picked_of_a_person, promised, verb

_MOST_NAMED = 12


def summary(
    study: Study,
    members: Sequence[Member],
    binding: Member | None,
    missing: Sequence[str],
    cutoffs: Mapping[Any, Any] | None,
    figures: Mapping[tuple[str, str | None], Performance],
) -> list[str]:
    """What is promised, and to whom. An alert's `figures` are by pool and group."""
    alone, pools = [m.name for m in members if not m.pooled], [m for m in members if m.pooled]
    where = (
        [f"at each of {len(alone):,} sites" if len(alone) > 1 else f"at site {alone[0]}"]
        if alone
        else []
    )
    if study.roster.open_pool:
        count = len(pools[0].sites)
        where = [f"for the pooled rows of {count:,} site(s) only: single sites are NOT covered"]
    elif pools:
        where.append(
            f"in each of {len(pools):,} pools" if pools[1:] else f"in the pool {pools[0].name!r}"
        )
    sure = f", with {100 * study.confidence:g}% confidence" if study.confidence else ""
    does = f"Sensitivity: {verb(study)}" if study.is_alert else verb(study).capitalize()
    lines = [f"{does} at least {promised(study)} {' and '.join(where)}{sure}."]
    if cutoffs:
        lines += _flagging(study, cutoffs)
    if study.is_alert:
        lines += _day_one(figures)
    if study.unit == "person":
        lines.append(
            f"That is for {picked_of_a_person(study)}. People with many rows may be covered less, "
            "and so may all rows taken together."
        )
    if pools and not study.roster.open_pool:
        lines += [f"Covered alone: {_named(alone)}."] * bool(alone)
        lines += [
            f"Covered only together, as the pool {pool.name!r}: {_named(pool.sites)}. These "
            "single sites are NOT covered."
            for pool in pools
        ]
    if sealed := sum(bool(release.sealed) for pool in pools for release in pool.releases):
        lines.append(
            f"The keepers {_named(list(study.keepers or ()))} added the noise for {sealed:,} "
            "site(s), whose counts are private unless all the keepers collude."
        )
    if binding and not study.scoring.labelled:
        lines.append(f"The region is one ball a site, and site {binding.name} has the largest.")
    elif binding:
        who = f"The pool {binding.name!r}" if binding.pooled else f"Site {binding.name}"
        effect = "makes the region as wide as it is"
        if study.is_alert:
            effect = "does most to raise the share flagged"
        elif study.strata.labelled:
            effect = "does most to lower the cut-off"
        lines.append(f"{who} {effect}.")
    if missing:
        lines.append(f"Left out, and not covered: {_named(missing)}.")
    return lines


def _day_one(figures: Mapping[tuple[str, str | None], Performance]) -> list[str]:
    lines = [
        f"On the calibration rows of the pool {pool!r}{f', group {group}' if group else ''}: "
        f"sensitivity {own.sensitivity}, flagged {own.flagged}, precision {own.precision}, "
        f"specificity {own.specificity}."
        for (pool, group), own in list(figures.items())[:_MOST_NAMED]
    ]
    if not lines:
        return [
            "The share flagged and the positive predictive value are not promised. A `recheck` "
            "measures them in private, and `audit` at a site."
        ]
    return [*lines, "Those are estimates with 95% intervals. Only the sensitivity is promised."]


def _flagging(study: Study, cutoffs: Mapping[Any, Any]) -> list[str]:
    """The cut-offs are rounded down, so that the promise holds for them as they are shown."""
    short, lines = Context(prec=4, rounding=ROUND_FLOOR).create_decimal, []
    for group, own in (cutoffs if study.groups else {None: cutoffs}).items():
        each = (f"{name} is at least {short(repr(cut)):g}" for name, cut in own.items())
        row = "A row" if group is None else f"A row of group {group}"
        lines.append(f"{row} is flagged if its risk of {' or of '.join(each)}.")
    return lines


def level_caution(study: Study, alpha: float, contours: Sequence[Contour]) -> str | None:
    """Says so if the region at `alpha` is that of a clearly lower level."""
    lower = [c.levels[c.levels <= alpha] for c in contours if isinstance(c, StepContour)]
    if not all(map(len, lower)):
        text = "is below the lowest level that the releases inform, so the region is everything"
        return f"alpha = {alpha!r} {text}"
    level = min((levels[-1] for levels in lower), default=alpha)
    laddered = study.levels or (
        study.private and (study.strata.divided or not study.roster.open_pool)
    )
    if laddered and level < (0.9 if study.pools else 1.0) * alpha:
        return (
            f"alpha = {alpha!r} gets the wider region of the next lower released level, {level:g}"
        )
    return None


def _named(sites: Sequence[str]) -> str:
    more = f" and {len(sites) - _MOST_NAMED:,} more" if len(sites) > _MOST_NAMED else ""
    return ", ".join(sites[:_MOST_NAMED]) + more

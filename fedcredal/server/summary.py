"""What a predictor tells its user about its promise."""

from collections.abc import Mapping, Sequence
from decimal import ROUND_FLOOR, Context
from typing import TYPE_CHECKING, Any

from fedcredal.conformal.contour import Contour, StepContour
from fedcredal.server.members import Member
from fedcredal.study.study import Study
from fedcredal.study.wording import MOST_NAMED, counted, named, promised

if TYPE_CHECKING:
    from fedcredal.server.predictor import Predictor


def summary(predictor: "Predictor") -> list[str]:
    """What is promised, and to whom, as paragraphs. The first is the promise."""
    study, words = predictor.study, predictor.study.task.words
    alone = [name for name, member in predictor.members.items() if not member.pooled]
    pools = [member for member in predictor.members.values() if member.pooled]
    sure = f", with {100 * study.confidence:g}% confidence" if study.confidence else ""
    lead = f"{words.measure}: {words.verb} at least".removeprefix("coverage: ").capitalize()
    lines = [f"{lead} {promised(study)} {_where(study, alone, pools)}{sure}."]
    if study.has_cutoffs:
        lines += _flagging(study, predictor.cutoffs())
    elif study.task.abstains:
        lines += _answering(study, predictor.cutoffs())
    if study.is_alert:
        lines += _alert_figures(predictor)
    if study.unit == "person":
        lines.append(
            f"That is for {words.of_a_person}. People with many rows may have a lower "
            f"{words.measure}, and so may all rows taken together."
        )
    if pools and not study.roster.open_pool:
        lines += [f"Covered alone: {named(alone)}."] * bool(alone)
        lines += [
            f"Covered only together, as the pool {pool.name!r}: {named(pool.sites)}. These "
            "single sites are NOT covered."
            for pool in pools
        ]
    if sealed := sum(bool(release.sealed) for release in predictor.releases):
        lines.append(
            f"The keepers {named(list(study.keepers or ()))} added the noise for "
            f"{counted(sealed, 'site')}, whose counts are private unless all the keepers collude."
        )
    if binding := predictor.members.get(predictor.binding_site or ""):
        who = f"The pool {binding.name!r}" if binding.pooled else f"Site {binding.name}"
        lines.append(f"{who} {words.binding}.")
    if predictor.missing:
        lines.append(f"Left out, and not covered: {named(predictor.missing)}.")
    if predictor.simulated or not study.private:
        lines.append("NOT private: " + ("simulated." if study.private else "exact releases."))
    return lines


def _where(study: Study, alone: Sequence[str], pools: Sequence[Member]) -> str:
    if study.roster.open_pool:
        sites = counted(len(pools[0].sites), "site")
        return f"for the pooled rows of {sites} only: single sites are NOT covered"
    places = (
        alone and (f"at each of {len(alone):,} sites" if alone[1:] else f"at site {alone[0]}"),
        pools
        and (f"in each of {len(pools):,} pools" if pools[1:] else f"in the pool {pools[0].name!r}"),
    )
    return " and ".join(str(place) for place in places if place)


def _alert_figures(predictor: "Predictor") -> list[str]:
    lines = [
        f"On the calibration rows of {pool.title}{f', group {group}' if group else ''}: "
        + ", ".join(f"{name} {rate}" for name, rate in vars(figures).items())
        + "."
        for pool in predictor.members.values()
        if pool.pooled
        for group, figures in predictor.performance(pool.name).items()
    ][:MOST_NAMED]
    if not lines:
        return [
            "The share flagged and the positive predictive value are not promised. A `recheck` "
            "measures them in private, and `audit` at a site."
        ]
    return [*lines, "Those are estimates with 95% intervals. Only the sensitivity is promised."]


def _flagging(study: Study, cutoffs: Mapping[Any, Any]) -> list[str]:
    """Who is flagged. Cut-offs are rounded down, so the promise holds as they are shown."""
    short, lines = Context(prec=4, rounding=ROUND_FLOOR).create_decimal, []
    for group, by_class in (cutoffs if study.groups else {None: cutoffs}).items():
        each = (f"{name} is at least {short(repr(cut)):g}" for name, cut in by_class.items())
        row = "A row" if group is None else f"A row of group {group}"
        lines.append(f"{row} is flagged if its risk of {' or of '.join(each)}.")
    return lines


def _answering(study: Study, cutoffs: Mapping[Any, Any]) -> list[str]:
    """Who gets an answer. With two classes, that is said in terms of the second one's risk."""
    lines, (first, *others) = [], study.classes or ()

    def when(names: list[str], cut: float) -> str:
        if cut > 1:
            return f"{named(names)} never"
        if len(others) > 1:
            return f"{named(names)} from a probability of about {cut:.4g}"
        side, risk = ("at most", 1 - cut) if names == [str(first)] else ("above", cut)
        return f"{names[0]} if the risk of {others[0]} is {side} about {risk:.4g}"

    for group, by_class in (cutoffs if study.groups else {None: cutoffs}).items():
        if len(others) > 1:  # The classes share one cut-off.
            each = [when([*map(str, by_class)], by_class[first])]
        else:
            each = [when([str(name)], cut) for name, cut in by_class.items()]
        where = "" if group is None else f" in group {group}"
        lines.append(f"The rule answers{where}: {'; '.join(each)}.")
    rest = "The share of rows that get an answer is not promised: `audit` measures it."
    return [*lines, f"Elsewhere it abstains. {rest}"]


def level_caution(study: Study, alpha: float, contours: Sequence[Contour]) -> str | None:
    """A caution if the region at `alpha` is that of a clearly lower level."""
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

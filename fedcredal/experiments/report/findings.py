"""What a simulation found, in plain words."""

from math import isfinite
from typing import Any, TypeAlias

import polars as pl

from fedcredal.experiments.engine.methods import METHODS, TOO_FEW
from fedcredal.experiments.report.selection import at, leading, reference
from fedcredal.study.study import Study
from fedcredal.study.wording import measure

Row: TypeAlias = dict[str, Any]

_NOT_PRIVATE = {
    "exact-hull": "The hull, with no privacy,",
    "centralized": "Calibrating on the pooled rows",
}


def findings(summary: pl.DataFrame, study: Study) -> list[str]:
    """A few paragraphs, the answer first, from the table that `by_cell` gives."""
    summary = summary.with_columns(measure=pl.lit(measure(study)))
    setting, levels = reference(summary, study), dict.fromkeys(study.strata.levels)
    levels = levels if setting["alpha"] == study.strata.levels[0] else {setting["alpha"]: None}
    targets = " and ".join(f"{100 - 100 * alpha:g}%" for alpha in levels)
    summary = summary.with_columns(target=pl.lit(targets))
    budgets = at(summary, setting, "epsilon")
    lead, size = leading(summary, study), study.task.cost_name
    # After a survey each budget has its own shape, and only methods with the lead's are compared.
    beside = at(summary, setting | {"epsilon": lead["epsilon"]}).drop_nulls("repeats")
    ran = {row["method"]: row for row in beside.to_dicts()}
    refused = at(summary, setting).filter(pl.col("repeats").is_null(), method=study.guarantee)
    said = [_refusal(row, budgets) for row in refused.to_dicts()]
    said += [_outcome(lead, size), _swing(lead, size)]
    if "centralized" in ran:
        said.append(_outcome(ran["centralized"], size))
    if lead["method"] != "pooled":
        said.append(_costs(lead, ran, size))
    return [paragraph for paragraph in said if paragraph]


def percent(share: float, margin: float | None = None) -> str:
    return f"{100 * share:.1f}" + ("" if margin is None else f" ± {100 * margin:.1f}") + "%"


def rate(share: float | None, margin: float | None = None) -> str:
    """A share that some tables do not have, such as the precision where nothing is flagged."""
    return "-" if share is None else percent(share, margin)


def amount(size: float) -> str:
    if not isfinite(size):
        return "unbounded"
    return f"{size:,.0f}" if 999.95 <= abs(size) < 1e9 else f"{size:#.4g}"


def margin_of(size: float, margin: float) -> str:
    """Half a mean's interval, to the decimal place at which the mean is shown."""
    mean = amount(size)
    places = len(mean.partition(".")[2])
    return f"{margin:.1e}" if "e" in mean else f"{margin:,.{places}f}"


def _private(row: Row) -> bool:
    return METHODS[row["method"]].privacy != "none"


def _lowest(row: Row) -> str:
    if row["worst_coverage"] is None:
        return f"No row gave a {row['measure']} to measure."
    where = ", ".join(filter(None, [row["worst_site"], row["worst_class"]]))
    lowest = percent(row["worst_coverage"], row["worst_margin"])
    return f"The lowest {row['measure']} is {lowest} ({where})."


def _size(row: Row, size: str) -> str:
    if "flagged" in row:
        return (
            f"It has a sensitivity of {rate(row['pooled_coverage'])} over all sites' rows, and "
            f"flags {rate(row['flagged'])} of them, with a positive predictive value of "
            f"{rate(row['precision'])} and a specificity of {rate(row['specificity'])}."
        )
    if row["unbounded"]:
        return f"The region was unbounded in {100 * row['unbounded']:.3g}% of the repeats."
    return f"The {size}, as a mean over sites, is {amount(row['size'])}."


def _verdict(row: Row) -> str:
    """What a method did for the sites, as the rest of a sentence that begins with its name."""
    target, sites, short = row["target"], row["sites"], row["sites_short"]
    if row["method"] == "pooled":
        return (
            f"has a {row['measure']} of {rate(row['pooled_coverage'], row['pooled_margin'])} on "
            f"the pooled rows, against a target of {target}. Single sites are NOT covered"
        )
    if short:
        return f"fell short of {target} at {short:,} of the {sites:,} sites"
    if row["method"] == "centralized":
        return "leaves no site clearly short here, though it promises that to none"
    if together := row["pooled_sites"]:
        return (
            f"meets the {target} target at each site that is covered alone ({sites - together:,}), "
            f"and for the {together:,} pooled sites taken together"
        )
    return f"meets the {target} target at {f'all {sites:,} sites' if sites > 1 else 'the one site'}"


def _outcome(row: Row, size: str) -> str:
    who = _NOT_PRIVATE.get(row["method"]) or f"At epsilon = {row['epsilon']:g}, '{row['method']}'"
    return f"{who} {_verdict(row)}. {_lowest(row)} {_size(row, size)}"


def _swing(row: Row, size: str) -> str:
    name, shown = ("share flagged", percent) if "flagged" in row else (size, amount)
    return (
        f"You will calibrate once, and one calibration can be far from the mean. In nine repeats "
        f"of ten, the {name} was between {shown(row['swing_low'])} and {shown(row['swing_high'])}."
    )


def _costs(lead: Row, ran: dict[str, Row], size: str) -> str:
    def more(row: Row | None, than: Row | None) -> str | None:
        if not (row and than and isfinite(row["size"]) and 0 < than["size"] < float("inf")):
            return None
        return f"{row['size'] / than['size'] - 1:+.1%}"

    hull, parts = ran.get("exact-hull"), []
    if _private(lead) and (change := more(lead, hull)):
        parts.append(f"Privacy changes the {size} by {change}, against the hull without it.")
    if change := more(hull, ran.get("local")):
        parts.append(
            f"Having one rule for all sites changes the {size} by {change}, against each site "
            "calibrating alone, which gives rules that are not private and hold at one site only."
        )
    return " ".join(parts)


def _refusal(row: Row, budgets: pl.DataFrame) -> str:
    if not row["note"].startswith(TOO_FEW):
        return f"'{row['method']}' {row['note']}."
    said = (
        f"The smallest site, calibrating on {row['fewest_rows']:,}, is too small for "
        f"'{row['method']}' at epsilon = {row['epsilon']:g} ({row['note']})."
    )
    works = budgets.filter(method=row["method"]).drop_nulls("repeats")["epsilon"].to_list()
    return said + (f" It is large enough at epsilon = {min(works):g}." if works else "")

"""What a simulation reports: its findings in plain words, and the files and page that it writes."""

from collections.abc import Mapping
from math import isfinite
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import polars as pl
from matplotlib.figure import Figure

from fedcredal.data.files import write_text
from fedcredal.experiments import folder, plots
from fedcredal.experiments.calibrators import SweepCell, survey_study
from fedcredal.experiments.consortium import Scored, SimulatedSite
from fedcredal.experiments.draws import Draw
from fedcredal.experiments.methods import GUARANTEES, METHODS, TOO_FEW
from fedcredal.experiments.options import Options
from fedcredal.experiments.runner import SETTING
from fedcredal.experiments.summaries import (
    FACTORS,
    at,
    by_cell,
    by_member,
    by_site,
    leading,
    nearest,
    reference,
    varied,
)
from fedcredal.present.rendering import rendered, svg
from fedcredal.study.study import Study
from fedcredal.study.wording import measure

Row: TypeAlias = dict[str, Any]

_NOT_PRIVATE = {
    "exact-hull": "The hull, with no privacy,",
    "centralized": "Calibrating on the pooled rows",
}
_IMPRECISION_REPEATS = 10
_MOST_TABLE_ROWS = 400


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
    """A region's size, to four significant figures."""
    if not isfinite(size):
        return "unbounded"
    return f"{size:,.0f}" if 999.95 <= abs(size) < 1e9 else f"{size:#.4g}"


def margin_of(size: float, margin: float) -> str:
    """Half a mean's interval, to the decimal place at which the mean is shown."""
    mean = amount(size)
    places = len(mean.partition(".")[2])
    return f"{margin:.1e}" if "e" in mean else f"{margin:,.{places}f}"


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
    """What privacy adds to the size, and what sharing one rule does."""

    def more(row: Row | None, than: Row | None) -> str | None:
        if not (row and than and isfinite(row["size"]) and 0 < than["size"] < float("inf")):
            return None
        return f"{row['size'] / than['size'] - 1:+.1%}"

    hull, parts = ran.get("exact-hull"), []
    if METHODS[lead["method"]].privacy != "none" and (change := more(lead, hull)):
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


def publish(
    out: Path,
    results: pl.DataFrame,
    scored: Scored,
    cells: Mapping[SweepCell, list[SimulatedSite]],
    asked: Options,
) -> None:
    """Write a sweep's files. The tables come first, so that a failed runtime cannot lose them."""
    summary, per_site = by_cell(results), by_site(results)
    for name, table in (("results", results), ("sites", per_site), ("summary", summary)):
        folder.write_csv(out / f"{name}.csv", table)

    lead = leading(summary, scored.study)
    place = summary.select(SETTING).rows().index(tuple(lead[key] for key in SETTING))
    cell, sites = list(cells.items())[place]
    study = cell.study(scored.study, sites)
    survey = survey_study(cell, scored.study, sites)
    draw = Draw.of(study, scored, sites, asked.seed, 0, asked.runtime, survey)
    folder.write_draw(out, draw.predictor)

    setting = reference(summary, scored.study)
    setting = nearest(summary, **setting | {"epsilon": cell.epsilon or setting["epsilon"]})
    pictures = {name: svg(f) for name, f in _figures(results, draw, cell.method, setting).items()}
    for earlier in list(out.glob("figures/*.svg")):  # The folder's claim found them to be ours.
        earlier.unlink()
    for name, picture in pictures.items():
        write_text(out / "figures" / f"{name}.svg", picture)

    imprecision = None
    if study.task.classes and not study.task.abstains and cell.method in GUARANTEES[:2]:
        repeats = range(1, min(asked.repeats, _IMPRECISION_REPEATS))
        draws = [draw, *(Draw.of(study, scored, sites, asked.seed, k) for k in repeats)]
        stages = pl.DataFrame([one.imprecision() for one in draws]).mean().row(0)
        imprecision = {"parts": _parts(stages), "repeats": len(draws)}
    here = {row["method"]: row for row in at(summary, setting).to_dicts()}
    sizes = [here.get(method, {}).get("size") for method in ("local", "exact-hull", cell.method)]
    page = rendered(
        Path(__file__).with_name("page.html"),
        percent=percent,
        amount=amount,
        margin_of=margin_of,
        METHODS=METHODS,
        FACTORS=FACTORS,
        study=scored.study,
        measure=measure(study),
        lead=lead,
        setting=setting,
        asked=asked,
        findings=findings(summary, scored.study),
        figures=pictures,
        here=here,
        by_site=_site_table(
            at(by_member(results), setting), ["local", "centralized", "exact-hull", cell.method]
        ),
        flagging=at(per_site, setting).filter(method=cell.method).head(_MOST_TABLE_ROWS).to_dicts(),
        pools=study.pools or {},
        cells=summary.head(_MOST_TABLE_ROWS).to_dicts(),
        more_cells=len(summary) > _MOST_TABLE_ROWS,
        varied=varied(summary),
        size_parts=_parts(sizes)
        if cell.method in GUARANTEES[:2] and not study.task.abstains
        else None,
        imprecision=imprecision,
        size=study.task.cost_name,
        rows=sorted({site.rows for site in sites}),
        resampled=results["resampled"].any(),
    )
    write_text(out / "report.html", page)


def _figures(
    results: pl.DataFrame, draw: Draw, method: str, setting: dict[str, Any]
) -> dict[str, Figure]:
    shown = [
        "centralized",
        "exact-hull",
        *(["pooled"] if method == "pooled" else GUARANTEES[1::-1]),
    ]
    figures = {"coverage": plots.coverage(results, shown, **setting)}
    task = draw.predictor.study.task
    if not task.abstains:  # A rule that abstains has no contours, and no site sets its size.
        figures["contours"] = plots.contours(draw)
        figures["simplex-exact"] = plots.simplex(draw, exact=True)
        figures["simplex-released"] = plots.simplex(draw)
        if method != "pooled":
            figures["drivers"] = plots.drivers(results, method, **setting)
    for factor in varied(results):
        figures[f"size-{factor}"] = plots.size(results, factor, name=task.cost_name, **setting)
        figures[f"worst-{factor}"] = plots.worst_coverage(results, factor, **setting)
    return figures


def _parts(stages: Any) -> list[Row] | None:
    """What each stage adds to the one before, and that as a share of the last."""
    if not all(stage is not None and isfinite(stage) and stage > 0 for stage in stages):
        return None
    added = np.diff(stages, prepend=0.0)
    return [
        {"added": part, "share": part / stages[-1], "total": total}
        for part, total in zip(added, stages, strict=True)
    ]


def _site_table(per_site: pl.DataFrame, methods: list[str]) -> dict[str, Any]:
    """The least covered sites' rows, by site and then by method."""
    rows = per_site.filter(pl.col("method").is_in(methods)).drop_nulls("coverage")
    sites: dict[str, dict[str, Row]] = {}
    for row in rows.sort(pl.col("method") == "local", "coverage").iter_rows(named=True):
        if row["site"] in sites or len(sites) < plots.MOST_SITES_SHOWN:
            sites.setdefault(row["site"], {}).setdefault(row["method"], row)
    return {"sites": sites, "methods": [m for m in dict.fromkeys(methods) if m in rows["method"]]}

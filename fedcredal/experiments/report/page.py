"""Everything that a simulation writes: its tables, its figures, one draw, and the HTML report."""

from collections.abc import Mapping
from math import isfinite
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from matplotlib.figure import Figure

from fedcredal.experiments import folder, plots
from fedcredal.experiments.engine.calibrators import SweepCell, survey_study
from fedcredal.experiments.engine.consortium import SimulatedSite
from fedcredal.experiments.engine.draws import Draw
from fedcredal.experiments.engine.methods import GUARANTEES, METHODS
from fedcredal.experiments.engine.options import Options
from fedcredal.experiments.engine.runner import SETTING
from fedcredal.experiments.engine.scored import Scored
from fedcredal.experiments.report.findings import Row, amount, findings, margin_of, percent
from fedcredal.experiments.report.selection import FACTORS, at, leading, nearest, reference, varied
from fedcredal.experiments.summaries import by_cell, by_member, by_site
from fedcredal.files import write_text
from fedcredal.pages.rendering import rendered
from fedcredal.pages.style import svg
from fedcredal.study.wording import measure

_IMPRECISION_REPEATS = 10
_MOST_TABLE_ROWS = 400
_FIGURES = ["coverage", "contours", "simplex-exact", "simplex-released", "drivers"]
_FIGURES += [f"{measure}-{factor}" for measure in ("size", "worst") for factor in FACTORS]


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
    for name in _FIGURES:
        (out / "figures" / f"{name}.svg").unlink(missing_ok=True)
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
    if draw.predictor.study.task.abstains:  # It has no contours, and privacy adds to no size.
        return figures | _swept(results, draw, setting)
    figures |= {
        "contours": plots.contours(draw),
        "simplex-exact": plots.simplex(draw, exact=True),
        "simplex-released": plots.simplex(draw),
    }
    if method != "pooled":
        figures["drivers"] = plots.drivers(results, method, **setting)
    return figures | _swept(results, draw, setting)


def _swept(results: pl.DataFrame, draw: Draw, setting: dict[str, Any]) -> dict[str, Figure]:
    name, figures = draw.predictor.study.task.cost_name, {}
    for factor in varied(results):
        figures[f"size-{factor}"] = plots.size(results, factor, name=name, **setting)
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

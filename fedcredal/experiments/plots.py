"""Figures of a simulation. Each function returns a matplotlib figure.

`contours` and `simplex` take one draw, and the others take the table of results. Where a sweep has
several settings, keywords such as `epsilon=2` pick the nearest one.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl
from matplotlib.figure import Figure
from matplotlib.patches import Polygon
from matplotlib.ticker import NullLocator

from fedcredal.credal.hull import CredalSet, Hull
from fedcredal.data.names import name_of
from fedcredal.errors import InputError
from fedcredal.experiments.draws import Draw
from fedcredal.experiments.methods import METHODS
from fedcredal.experiments.summaries import FACTORS, at, by_cell, by_member, nearest
from fedcredal.present.rendering import FAINT, INK, LOOKS, canvas, clipped, legend
from fedcredal.types import Floats

_MOST_SITES_DRAWN = 40
_CORNERS = np.array([[0.5, 3**0.5 / 2], [0.0, 0.0], [1.0, 0.0]])
MOST_SITES_SHOWN = 25
_HEADLINE = ("fcp", "exact-hull", "coverage", "superset")


def contours(draw: Draw) -> Figure:
    """The sites' exact contours, and the one that the predictor uses.

    With strata, they are those of the commonest.
    """
    study, scored = draw.predictor.study, draw.scored
    group = int(np.bincount(scored.places + 1)[1:].argmax())
    threshold = np.atleast_1d(draw.predictor.threshold())[group]
    finite = scored.scores[np.isfinite(scored.scores)]
    low, high = np.quantile(finite, [0.001, 1 - study.alpha / 4]) if len(finite) else (0, 1)
    high = max(high, threshold) if np.isfinite(threshold) else high
    scores = np.linspace(low, high + 0.04 * ((high - low) or 1), 400)
    exact = np.array([member[group](scores) for member in draw.exact.values()])
    released = np.array([member[group](scores) for member in draw.released.values()])
    what = (
        "Pooled contour (sites NOT covered)" if study.roster.open_pool else "Hull of the releases"
    )
    with canvas(3.9) as (figure, axes):
        lines = axes.plot(scores, exact[:_MOST_SITES_DRAWN].T, color=FAINT, linewidth=0.7)
        lines[0].set_label("Each site, exact")
        axes.plot(scores, exact.max(axis=0), color=INK, linewidth=1.3, label="Hull, exact")
        colour = LOOKS[study.guarantee]["color"]
        if len(released) > 1:
            thin = released[:_MOST_SITES_DRAWN].T
            lines = axes.plot(scores, thin, color=colour, linewidth=0.7, alpha=0.3)
            lines[0].set_label("Each site, released")
        axes.plot(scores, released.max(axis=0), color=colour, linewidth=2, label=what)
        level = f"α = {study.alpha:g}"
        axes.axhline(study.alpha, color=INK, linewidth=1, linestyle="--", label=level)
        of = f", {study.strata.noun} {study.strata.listed[group].name}" if study.strata.noun else ""
        axes.set(xlabel=clipped(f"Score ({study.score}{of})", 50), ylabel="Contour", ylim=(0, 1.02))
        legend(figure)
    return figure


def simplex(draw: Draw, *, exact: bool = False) -> Figure:
    """The sites' credal sets and their hull, on three outcomes; the released ones by default.

    For classes, the row is the held-out one at which the sites differ most, and the classes after
    the two likeliest are taken together. For numbers, the outcomes are three ranges of the score.
    """
    names, sets = _three_outcomes(draw, exact)
    study = draw.predictor.study
    colour = INK if exact else LOOKS[study.guarantee]["color"]
    pooled = not exact and study.roster.open_pool
    with canvas(4.3) as (figure, axes):
        axes.add_patch(Polygon(_CORNERS, fill=False, edgecolor=FAINT))
        whole = "Pooled set (sites NOT covered)" if pooled else "Hull"
        hull = _outline(Hull.of_contours(sets).vertices())
        axes.add_patch(Polygon(hull, facecolor=colour, alpha=0.16, linewidth=0, label=whole))
        for k, contour in enumerate([] if pooled else np.unique(sets, axis=0)[-_MOST_SITES_DRAWN:]):
            label = None if k else f"Each site, {'exact' if exact else 'released'}"
            outline = _outline(CredalSet(contour).vertices())
            axes.add_patch(Polygon(outline, fill=False, color=colour, linewidth=0.8, label=label))
        places = (("center", "bottom", 0.02), ("left", "top", -0.03), ("right", "top", -0.03))
        for name, (x, y), (across, up, shift) in zip(names, _CORNERS, places, strict=True):
            axes.text(x, y + shift, clipped(name, 24), ha=across, va=up)
        axes.set(xlim=(-0.03, 1.03), ylim=(-0.1, 0.95), aspect="equal")
        axes.set_axis_off()
        legend(figure)
    return figure


def _three_outcomes(draw: Draw, exact: bool) -> tuple[Sequence[str], Floats]:
    """Names, and (sites, 3) contours. Merging outcomes takes the largest of their values."""
    shown = list((draw.exact if exact else draw.released).values())
    if not (classes := draw.predictor.study.task.classes):
        scores = draw.scored.scores
        cuts = np.quantile(scores, [0.5, 0.8], method="lower")
        names = [
            f"score up to {cuts[0]:.3g}",
            f"{cuts[0]:.3g} to {cuts[1]:.3g}",
            f"over {cuts[1]:.3g}",
        ]
        return names, np.array([[1.0, *member[0](np.nextafter(cuts, np.inf))] for member in shown])
    some = list(draw.exact.values())[:_MOST_SITES_DRAWN]
    values = np.array([draw.plausibilities(member) for member in some])
    row = int(np.ptp(values, axis=0).sum(axis=1).argmax())
    order = np.argsort(-values[:, row].max(axis=0), kind="stable")
    sets = np.array([draw.plausibilities(member)[row, order] for member in shown])
    names = [name_of(classes[k]) for k in order[:3]]
    if len(classes) != 3:
        names[2:] = ["any other class" if len(classes) > 3 else "(no third class)"]
    return names, np.column_stack([sets[:, :2], sets[:, 2:].max(axis=1, initial=0.0)])


def _outline(vertices: Floats) -> Floats:
    points = vertices @ _CORNERS
    x, y = (points - points.mean(axis=0)).T
    return points[np.argsort(np.arctan2(y, x))]


def coverage(
    results: pl.DataFrame,
    methods: Sequence[str] = _HEADLINE,
    *,
    width: float = 5.2,
    **setting: float | None,
) -> Figure:
    """Each site's mean coverage and its 95% interval, against the target.

    The least covered sites come first. With strata, a site is shown by its worst. A pool stands
    for its sites.
    """
    chosen = nearest(results, **setting)
    sites = (
        by_member(at(results, chosen).filter(pl.col("method").is_in(methods)))
        .drop_nulls("coverage")
        .sort("coverage", maintain_order=True)
        .unique(["method", "site"], keep="first", maintain_order=True)
    )
    names = sites["site"].unique(maintain_order=True).to_list()[:MOST_SITES_SHOWN]
    shown = [method for method in methods if method in sites["method"]]
    with canvas(1.7 + 0.3 * len(names), width) as (figure, axes):
        for k, method in enumerate(shown):
            rows = sites.filter(pl.col("site").is_in(names), method=method)
            places = np.array([names.index(site) for site in rows["site"]])
            axes.errorbar(
                rows["coverage"],
                places + 0.16 * (k - (len(shown) - 1) / 2),
                xerr=rows["margin"].fill_null(0),
                linestyle="none",
                label=_title(method, chosen["epsilon"]),
                **LOOKS[method],
            )
        target = 1 - chosen["alpha"]
        axes.axvline(target, color=INK, linewidth=1, linestyle="--")
        low, high = axes.get_xlim()
        axes.axvspan(low, target, color=LOOKS["fcp"]["color"], alpha=0.07, linewidth=0)
        axes.annotate(
            f"target {100 * target:g}%",
            (target, 1.01),
            xycoords=axes.get_xaxis_transform(),
            ha="center",
            va="bottom",
        )
        axes.set_yticks(range(len(names)), map(clipped, names))
        axes.set(xlim=(low, high), ylim=(len(names) - 0.4, -0.6), xlabel="Coverage")
        axes.xaxis.set_major_formatter(_percent)
        axes.grid(axis="y")
        legend(figure, columns=int(width / 2.4))
    return figure


def size(
    results: pl.DataFrame, factor: str = "epsilon", *, name: str = "size", **setting: float | None
) -> Figure:
    """The regions' mean size against a factor. A method has no point where it was unbounded."""
    return _against(results, factor, ("size", "size_margin"), f"Mean {name}", setting)


def worst_coverage(
    results: pl.DataFrame, factor: str = "epsilon", **setting: float | None
) -> Figure:
    """The lowest of the sites' mean coverages against a factor."""
    columns = ("worst_coverage", "worst_margin")
    return _against(results, factor, columns, "Coverage at the worst site", setting)


def drivers(results: pl.DataFrame, method: str = "superset", **setting: float | None) -> Figure:
    """How often each site is the one that makes the region as large as it is."""
    shares = (
        at(results, nearest(results, **setting))
        .filter(method=method)
        .drop_nulls("binds")
        .group_by(pl.coalesce("pool", "site").alias("site"), maintain_order=True)
        .agg(pl.col("binds").mean())
        .filter(pl.col("binds") > 0)
        .sort("binds", descending=True, maintain_order=True)
        .head(8)
    )
    if not len(shares):
        raise InputError(f"no site binds under {method!r} in this setting")
    with canvas(0.8 + 0.27 * len(shares)) as (figure, axes):
        bars = axes.barh(range(len(shares)), shares["binds"], color=LOOKS[method]["color"])
        axes.bar_label(bars, [f"{100 * share:.3g}%" for share in shares["binds"]], padding=3)
        axes.set_yticks(range(len(shares)), map(clipped, shares["site"]))
        axes.set(xlim=(0, 1.12), xlabel="Share of repeats in which it sets the threshold")
        axes.xaxis.set_major_formatter(_percent)
        axes.invert_yaxis()
    return figure


def _against(
    results: pl.DataFrame,
    factor: str,
    columns: tuple[str, str],
    label: str,
    setting: dict[str, float | None],
) -> Figure:
    if factor not in FACTORS or results[factor].is_null().all():
        raise InputError(f"these results have no values of {factor!r} to plot against")
    chosen, (value, margin) = nearest(results, **setting), columns
    cells = by_cell(at(results, chosen, factor))
    ticks = cells[factor].drop_nulls().unique().sort().to_list()
    with canvas(4.3) as (figure, axes):
        for rows in cells.filter(pl.col(value).is_finite()).partition_by("method"):
            method = rows["method"][0]
            title, look = METHODS[method].title, LOOKS[method]
            if rows[factor][0] is None:
                axes.axhline(rows[value][0], color=look["color"], linestyle=":", label=title)
            else:
                errors = rows[margin].fill_null(0)
                axes.errorbar(rows[factor], rows[value], errors, label=title, **look)
        others = cells.filter(
            ~pl.col("method").is_in(["pps", "p-coqs", "pooled"]), pl.col(value).is_finite()
        )[value].to_numpy()
        if value == "size" and len(others) and (span := np.ptp(others)):
            # Those can be many times as wide, which would flatten the rest.
            top = min(axes.get_ylim()[1], others.max() + span)
            axes.set_ylim(others.min() - 0.08 * span, top)
        if value == "worst_coverage":
            targets = [1 - (tick if factor == "alpha" else chosen["alpha"]) for tick in ticks]
            axes.plot(ticks, targets, "_--", color=INK, linewidth=1, label="Target")
            axes.yaxis.set_major_formatter(_percent)
        axes.set(xscale="log", xlabel=FACTORS[factor], ylabel=label)
        marked = ticks[:: len(ticks) // 9 + 1]
        axes.set_xticks(marked, [f"{tick:g}" for tick in marked])
        axes.xaxis.set_minor_locator(NullLocator())
        axes.set_xlim(ticks[0] / 1.2, ticks[-1] * 1.2)
        axes.grid(axis="y")
        legend(figure)
    return figure


def _percent(share: float, _: object) -> str:
    return f"{100 * share:.4g}%"


def _title(method: str, epsilon: float | None) -> str:
    entry = METHODS[method]
    return entry.title if entry.privacy == "none" else f"{entry.title}, ε = {epsilon:g}"

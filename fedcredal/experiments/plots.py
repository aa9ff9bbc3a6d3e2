"""Figures of a simulation's results. Each takes the tidy table and returns a matplotlib figure.

Where a sweep has several settings, keywords such as `epsilon=2` pick the nearest one.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from fedcredal.errors import InputError
from fedcredal.experiments.engine.methods import METHODS
from fedcredal.experiments.report.draw_plots import contours as contours
from fedcredal.experiments.report.draw_plots import simplex as simplex
from fedcredal.experiments.report.selection import FACTORS, at, nearest
from fedcredal.experiments.summaries import by_cell, by_member
from fedcredal.pages.style import INK, LOOKS, canvas, clipped, legend

MOST_SITES_SHOWN = 25
_HEADLINE = ("fcp", "exact-hull", "coverage", "superset")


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

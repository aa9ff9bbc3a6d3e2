"""Means over a simulation's repeats with their intervals, and the choice of a setting to show.

An interval measures only what the repeats vary: the split of these rows, and the privacy noise.
"""

from math import log
from typing import Any, TypeAlias

import polars as pl
from scipy.special import stdtrit

from fedcredal.errors import InputError
from fedcredal.experiments.methods import GUARANTEES, METHODS
from fedcredal.experiments.runner import SETTING
from fedcredal.study.study import Study

FACTORS = {
    "epsilon": "ε",
    "delta": "δ",
    "alpha": "α",
    "sites": "number of sites",
    "rows": "rows a site",
}
Setting: TypeAlias = dict[str, Any]

_USUAL = {"epsilon": 1.0, "delta": 1e-6, "alpha": 0.1, "sites": 1e12, "rows": 1e12}
# The chance that a cell whose every site is covered is said to leave one short.
FALSE_ALARM = 0.001


def nearest(results: pl.DataFrame, **wanted: float | None) -> Setting:
    """For each factor, the swept value nearest the one wanted.

    By default that is ε = 1, δ = 1e-6, α = 0.1, and the most sites and rows.
    """
    if unknown := wanted.keys() - FACTORS.keys():
        raise InputError(f"{min(unknown)!r} is not one of {', '.join(FACTORS)}")
    setting = {}
    for factor, usual in _USUAL.items():
        values = results[factor].drop_nulls().unique().sort().to_list()
        gaps = [abs(log((value or 1e-300) / (wanted.get(factor) or usual))) for value in values]
        setting[factor] = values[gaps.index(min(gaps))] if values else None
    return setting


def reference(results: pl.DataFrame, study: Study) -> Setting:
    """The swept setting nearest the study's own."""
    return nearest(results, epsilon=study.epsilon, delta=study.delta, alpha=study.strata.levels[0])


def at(results: pl.DataFrame, setting: Setting, varying: str | None = None) -> pl.DataFrame:
    """The rows for this setting, whatever their value of the factor `varying`."""
    return results.filter(
        pl.col(factor).is_null() | pl.col(factor).eq_missing(value)
        for factor, value in setting.items()
        if factor != varying
    )


def varied(results: pl.DataFrame) -> list[str]:
    """The factors that take more than one value."""
    return [factor for factor in FACTORS if results[factor].drop_nulls().n_unique() > 1]


def leading(summary: pl.DataFrame, study: Study) -> dict[str, Any]:
    """The row of `by_cell` that a report leads with.

    It is the study's own, if that ran. Else it is a private hull that ran at the same ε or at
    the least larger one, and failing that the hull with no privacy.
    """
    setting = reference(summary, study)
    ran = at(summary, setting, "epsilon").drop_nulls("repeats").to_dicts()
    order = [study.guarantee, *GUARANTEES[:2]]
    if not any(method in summary["method"] for method in order):
        order = ["pooled"]
    private = [r for r in ran if r["method"] in order and r["epsilon"] >= setting["epsilon"]]
    private.sort(key=lambda row: (row["epsilon"], order.index(row["method"])))
    return (private or at(summary, setting).filter(method="exact-hull").to_dicts())[0]


def by_site(results: pl.DataFrame) -> pl.DataFrame:
    """One row for each cell and site (and stratum, if the study has strata).

    `margin` is half the 95% interval of `coverage`. `short` says that coverage is below `target` by
    more than chance explains, allowing for the number of sites. `binds` is a share of repeats.
    """
    coverage = pl.col("coverage")
    sites = results.group_by(*SETTING, "site", "class", maintain_order=True).agg(
        pl.col("pool", "target", "site_rows", "resampled", "note").first(),
        coverage.mean(),
        pl.col("size", "binds", *_flagging(results)).mean(),
        repeats=coverage.count(),
        error=_error(coverage),
    )
    tests = sites.select(pl.len().over(SETTING)).to_series().to_numpy()
    freedom = sites["repeats"].to_numpy() - 1.0
    strict = pl.Series(stdtrit(freedom, 1 - FALSE_ALARM / tests), nan_to_null=True)
    # Few repeats of few test rows can all agree by chance. That is no proof of a shortfall.
    error = pl.max_horizontal("error", pl.when(pl.col("error") == 0).then(0.5))
    return sites.with_columns(
        margin=pl.col("error") * pl.Series(stdtrit(freedom, 0.975), nan_to_null=True),
        short=(coverage + strict * error < pl.col("target")).fill_null(False),
    ).drop("error")


def by_member(results: pl.DataFrame) -> pl.DataFrame:
    """`by_site`, with each pool in place of its sites."""
    pooled = pl.col("pool").is_not_null()
    pools = (
        results.filter(pooled)
        .group_by(*SETTING, "repeat", "pool", "class", maintain_order=True)
        .agg(
            *_over_rows(results),
            pl.col("size").mean(),
            pl.col("site_rows").sum(),
            pl.col("resampled").any(),
            pl.col("target", "binds", "note").first(),
        )
        .with_columns(site="pool")
    )
    return by_site(pl.concat([results.filter(~pooled), pools], how="diagonal_relaxed"))


def by_cell(results: pl.DataFrame) -> pl.DataFrame:
    """One row for each cell: its worst member, its pooled coverage and its regions' mean size.

    `size` is a mean over sites, whatever their sizes. It is infinite if any repeat's regions were
    unbounded, and `unbounded` is the share that were. Pooled figures weight each site by its rows.
    In at least nine repeats of ten, the size (for an alert, `flagged`) was between `swing_low` and
    `swing_high`.
    """
    worst = (
        by_member(results)
        .group_by(SETTING, maintain_order=True)
        .agg(
            pl.col("site", "class", "coverage", "margin")
            .sort_by("coverage", nulls_last=True, maintain_order=True)
            .first()
            .name.prefix("worst_"),
            pl.col("note").first(),
            fewest_rows=pl.col("site_rows").min(),
            sites_short=pl.col("site").filter("short").n_unique(),
        )
    )
    pooled, size = pl.col("coverage"), pl.col("size")
    swinging = pl.col("flagged") if _flagging(results) else size
    means = (
        results.drop_nulls("repeat")
        .group_by(*SETTING, "repeat", maintain_order=True)
        .agg(
            size.mean(),
            *_over_rows(results),
            pooled_sites=pl.col("site").filter(pl.col("pool").is_not_null()).n_unique(),
        )
        .group_by(SETTING, maintain_order=True)
        .agg(
            size.mean(),
            pl.col("pooled_sites").first(),
            *(pl.col(name).mean() for name in _flagging(results)),
            size_margin=_error(size).fill_nan(None),
            median_size=size.quantile(0.5, "higher"),
            swing_low=swinging.quantile(0.05, "lower"),
            swing_high=swinging.quantile(0.95, "higher"),
            unbounded=size.is_infinite().mean(),
            pooled_coverage=pooled.mean(),
            pooled_margin=_error(pooled),
            repeats=pl.len(),
        )
    )
    factor = pl.Series(stdtrit(means["repeats"].to_numpy() - 1.0, 0.975))
    means = means.with_columns(pl.col("size_margin", "pooled_margin") * factor)
    promises = {method: entry.promise for method, entry in METHODS.items()}
    ran = pl.col("repeats").is_not_null()
    return (
        worst.join(means, SETTING, "left", nulls_equal=True, maintain_order="left")
        .with_columns(pl.when(ran).then(pl.col("worst_site", "worst_class", "sites_short")))
        .select(pl.exclude("note"), pl.col("method").replace(promises).alias("covers"), "note")
    )


def by_stratum(results: pl.DataFrame) -> pl.DataFrame:
    """One row for each cell and stratum, with the sites' rows taken together."""
    ran = results.drop_nulls("repeat")
    return ran.group_by(*SETTING, "class", maintain_order=True).agg(_over_rows(results))


def _flagging(results: pl.DataFrame) -> list[str]:
    return [name for name in ("flagged", "specificity", "precision") if name in results.columns]


def _over_rows(results: pl.DataFrame) -> list[pl.Expr]:
    """Shares of the sites' calibration rows taken together."""
    rows, share = pl.col("site_rows"), pl.col("share")
    in_group = rows * pl.col("group_share")
    weights = {
        "coverage": rows * share,
        "flagged": in_group,
        "specificity": in_group - rows * share,
        "precision": in_group * pl.col("flagged"),
    }
    return [
        (
            (pl.col(name) * weights[name]).sum()
            / weights[name].filter(pl.col(name).is_not_null()).sum()
        ).fill_nan(None)
        for name in ("coverage", *_flagging(results))
    ]


def _error(values: pl.Expr) -> pl.Expr:
    return values.std() / values.count().sqrt()

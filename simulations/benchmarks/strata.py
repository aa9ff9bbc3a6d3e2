"""A cut-off for a rare outcome, and coverage with confidence."""

import numpy as np
import polars as pl
import real_tables
import tasks
from printing import by_method, table

import fedcredal as fc


def sensitivity(unit, epsilon):
    """Each clinic's rows are its population, from which it draws as many to calibrate."""
    rows = real_tables.table("covid")
    largest = rows["site"].value_counts(sort=True)["site"].head(20)
    rows = rows.filter(pl.col("site").is_in(largest.implode()))
    rows = rows if unit == "person" else rows.drop("person")
    count = pl.col("person").n_unique() if unit == "person" else pl.len()
    study = fc.Study(
        score="lac",
        classes=["negative", "positive"],
        per_class={"positive": 0.1},
        class_shares={"positive": 0.06},
        guarantee="pooled",
        epsilon=epsilon,
        unit=unit,
        sites=dict(rows.group_by("site").agg(count).rows()),
    )
    results = fc.simulate(study, rows, guarantee="pooled", baselines=False, repeats=400)
    exact = fc.simulate(
        study,
        rows.with_columns(site=pl.lit("all")),
        rows=sum(study.sites.values()),
        guarantee="pooled",
        baselines=False,
    )
    ours, theirs = by_method(results)["pooled"], by_method(exact)["exact-hull"]
    shares = [cell.get(key) for cell in (ours, theirs) for key in ("pooled_coverage", "flagged")]
    positives = (rows["label"] == "positive").sum()
    return [unit, epsilon, positives, *("refused" if s is None else f"{s:.1%}" for s in shares)]


def confidence(guarantee, level):
    """Each airline's flights are its population, so its coverage at a threshold is known."""
    task = tasks.delay()
    study, rows = task["study"].replace(guarantee=guarantee, confidence=level), task["table"]
    # With more than 90% of a site's rows wanted, they are drawn with replacement.
    fewer = rows.group_by("site", maintain_order=True).head(2200)
    errors = [
        np.sort((own["label"] - own["prediction"]).abs()) for own in fewer.partition_by("site")
    ]
    results = fc.simulate(study, fewer, guarantee=guarantee, baselines=False, repeats=2000)
    thresholds = results.filter(method=guarantee, site=rows["site"][0])["threshold"].to_numpy()
    coverages = np.array([np.searchsorted(own, thresholds, "right") / len(own) for own in errors])
    short = (coverages.min(axis=0) < 0.9).mean()
    return [f"`{guarantee}`", level or "–", f"{short:.1%}", f"{coverages.mean(axis=1).min():.1%}"]


def report():
    table(
        "The 20 largest clinics of `covid_testing`, in one pool",
        [
            "Unit",
            "ε",
            "Positive rows",
            "Sensitivity",
            "Flagged",
            "Exact: sensitivity",
            "Exact: flagged",
        ],
        (sensitivity(unit, epsilon) for unit in ("row", "person") for epsilon in (4, 2)),
    )
    table(
        "The flights, with 2,000 rows a site and epsilon = 1",
        ["Guarantee", "`confidence`", "Studies with some airline short", "The hardest one's mean"],
        (confidence(name, level) for name in ("superset", "coverage") for level in (None, 0.95)),
    )

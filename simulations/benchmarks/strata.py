"""A cut-off for a rare outcome, and coverage with confidence."""

import numpy as np
import polars as pl
import real_tables
import tasks
from printing import by_method, table
from scipy.special import erf

import fedcredal as fc
from fedcredal.experiments.consortium import SeededNoise
from fedcredal.study.schemes.scheme import Size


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


def confident_groups(guarantee, groups, rows, studies=2000):
    """Normal errors, so coverage is known. Three sites have `rows` rows a group, on average."""
    study = fc.Study(
        score="absolute",
        groups=list("abcde")[:groups],
        guarantee=guarantee,
        epsilon=1,
        confidence=0.95,
        **({"threshold_range": (1, 3)} if guarantee == "pooled" else {}),
    )
    scheme, size, scales = study.scheme, Size(rows * groups, 1.0), np.array([1.0, 0.8, 0.6])
    member = Size.of_pool([size] * 3) if guarantee == "pooled" else size
    method, generator = scheme.method(size, member), np.random.default_rng(0)
    noise, coverages = SeededNoise(1), []
    for _ in range(studies):
        errors = np.abs(generator.normal(size=(3, size.rows))) * scales[:, None]
        tables = np.stack([errors, generator.integers(groups, size=errors.shape)], axis=-1)
        bodies = [method.draw(own, noise) for own in tables]
        if guarantee == "pooled":
            members = [scheme.combine([(body, size) for body in bodies])]
        else:
            members = [scheme.combine([(body, size)]) for body in bodies]
        hull = np.max([[contour.threshold(0.1) for contour in own] for own in members], axis=0)
        by_site = erf(hull / scales[:, None] / 2**0.5)
        coverages.append(by_site.mean(axis=0) if guarantee == "pooled" else by_site[0])
    short, forecast = (np.min(coverages, axis=1) < 0.9).mean(), scheme.forecast(member).coverage
    figures = (f"{share:.1%}" for share in (short, np.mean(coverages), forecast))
    return [f"`{guarantee}`", f"{rows:,}", groups, *figures]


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
    table(
        "Groups with confidence = 0.95 and epsilon = 1",
        ["Guarantee", "Rows a group", "Groups", "Studies short", "Mean coverage", "Forecast"],
        (
            confident_groups(guarantee, groups, rows)
            for guarantee, rows in (("coverage", 600), ("superset", 1000), ("pooled", 1000))
            for groups in (1, 2, 5)
        ),
    )

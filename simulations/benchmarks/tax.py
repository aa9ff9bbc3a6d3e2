"""Privacy tax at alpha, as a ratio to that of Private Prediction Sets with its best bins."""

from collections import defaultdict
from itertools import product

import numpy as np
import polars as pl
from joblib import Parallel, delayed
from printing import span, table

from fedcredal.experiments.engine.baselines import BIN_CHOICES, PrivatePredictionSets, local

ROWS = (1_000, 5_000, 20_000, 100_000)
EPSILONS = (0.5, 1.0, 2.0, 4.0, 8.0)
ALPHAS = (0.05, 0.1, 0.2)
TARGETS = {"superset": 0.5, "superset, one level": 0.4, "coverage": 0.1}


def cell(scores_of, rows, epsilon, alpha, draws, seed):
    """Each method's tax in points, and its mean size. All methods see the same draws."""
    keys = {"epsilon": epsilon, "alpha": alpha}
    ours = {
        "superset": scores_of.releaser(rows, **keys),
        "superset, one level": scores_of.releaser(rows, **keys, levels=[alpha]),
        "coverage": scores_of.releaser(rows, **keys, guarantee="coverage"),
    }
    baselines = [PrivatePredictionSets(alpha, epsilon, m, 0, scores_of.top) for m in BIN_CHOICES]
    baselines = [baseline for baseline in baselines if baseline.quantile(rows) < 1]
    generator, thresholds, laws = np.random.default_rng(seed), defaultdict(list), defaultdict(list)
    for _ in range(draws * (5 if rows <= 5000 else 1)):
        scores = scores_of.draw(rows, generator)
        thresholds["exact"].append(local(scores, alpha))
        for name, release in ours.items():
            if release:
                thresholds[name].append(release(scores, generator).threshold(alpha))
        for baseline in baselines:
            laws[baseline.bins].append(baseline.law(scores))
    exact = scores_of.coverage(thresholds["exact"]).mean()
    result = {"data": scores_of.name, "rows": rows, **keys}
    for name, values in thresholds.items():
        result[name] = 100 * (scores_of.coverage(values).mean() - exact)
        result[f"size {name}"] = scores_of.size(values).mean()
    means = [(law[0][0], np.mean([chances for _, chances in law], axis=0)) for law in laws.values()]
    if means:
        edges, chances = min(means, key=lambda law: scores_of.coverage(law[0]) @ law[1])
        result["baseline"] = 100 * (scores_of.coverage(edges) @ chances - exact)
        result["size baseline"] = scores_of.size(edges) @ chances
    return result


def report(sets, draws):
    cells = product(sets, ROWS, EPSILONS, ALPHAS)
    found = Parallel(n_jobs=-1)(delayed(cell)(*each, draws, k) for k, each in enumerate(cells))
    results = pl.DataFrame(found, infer_schema_length=None)
    informative = results.drop_nulls("baseline")
    print(f"\nThe baseline is informative in {len(informative)} of {len(results)} settings.")

    def ratios(frame, name):
        values = (frame[name] / frame["baseline"]).drop_nulls().to_numpy()
        met = f"{(values <= TARGETS[name]).sum()}/{len(frame)}"
        return f"{np.median(values):.2f} ({span(values)}), {met}"

    groups = [("all", informative)] + [
        (f"{key} = {value}", frame)
        for key in ("alpha", "rows", "epsilon", "data")
        for (value,), frame in informative.sort(key).group_by(key, maintain_order=True)
    ]
    table(
        "Ratio to the baseline's tax: median (range), settings within the goal",
        ["settings", *(f"`{name}`, goal {goal}" for name, goal in TARGETS.items())],
        [[label, *(ratios(frame, name) for name in TARGETS)] for label, frame in groups],
    )
    refused = informative.filter(pl.col("superset").is_null()).select("rows", "epsilon", "alpha")
    print("\nSettings that the baseline answers and `superset` refuses:", refused.unique().rows())
    methods = ["baseline", *TARGETS]
    usual = results.filter(alpha=0.1)
    table(
        "Tax in points of coverage, alpha = 0.1",
        ["rows, epsilon", *methods],
        [
            [f"{n:,}, {e}", *(span(usual.filter(rows=n, epsilon=e)[name]) for name in methods)]
            for n, e in ((1000, 1), (5000, 1), (1000, 4))
        ],
    )
    table(
        "Mean set size or interval width: 1,000 rows, epsilon = 1, alpha = 0.1",
        ["data", "exact", *methods],
        [
            [row["data"], *(f"{row[f'size {name}']:.4g}" for name in ["exact", *methods])]
            for row in usual.filter(rows=1000, epsilon=1).iter_rows(named=True)
        ],
    )

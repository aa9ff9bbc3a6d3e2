"""The coverage that privacy adds at alpha, beside the published methods. All release one level."""

from collections import defaultdict
from itertools import product

import numpy as np
import polars as pl
from joblib import Parallel, delayed
from printing import span, table
from score_sets import score_sets

from fedcredal.experiments.methods import BIN_CHOICES, PCoqs, PrivatePredictionSets, local

ROWS = (1_000, 5_000, 20_000, 100_000)
EPSILONS = (0.5, 1.0, 2.0, 4.0, 8.0)
ALPHAS = (0.05, 0.1, 0.2)
OURS = ("superset", "coverage")


def cell(scores_of, rows, epsilon, alpha, seed):
    """Each method's tax in points, and its spread. All methods see the same draws."""
    keys, generator = {"epsilon": epsilon, "alpha": alpha}, np.random.default_rng(seed)
    ours = {name: scores_of.releaser(rows, **keys, guarantee=name, levels=[alpha]) for name in OURS}
    ours["superset, all levels"] = scores_of.releaser(rows, **keys)
    baselines = [PrivatePredictionSets(alpha, epsilon, m, 0, scores_of.top) for m in BIN_CHOICES]
    baselines = [baseline for baseline in baselines if baseline.quantile(rows) < 1]
    sums = [np.append(0, scores_of.coverage(baseline.edges).cumsum()) for baseline in baselines]
    bisection, taxes, by_bins = PCoqs(alpha, epsilon, 1e-6, 0, scores_of.top), defaultdict(list), []
    for _ in range(400 if rows <= 5000 else 60):
        scores = scores_of.draw(rows, generator)
        exact = scores_of.coverage(local(scores, alpha))
        taxes["P-COQS"].append(scores_of.coverage(bisection(scores, generator)) - exact)
        for name, release in ours.items():
            if release:
                taxes[name].append(
                    scores_of.coverage(release(scores, generator).threshold(alpha)) - exact
                )
        # The baseline's mean is taken over its exact law.
        runs = [baseline.runs(scores) for baseline in baselines]
        means = (
            np.diff(s[b]) / np.maximum(np.diff(b), 1) @ p
            for s, (b, p) in zip(sums, runs, strict=True)
        )
        by_bins.append([mean - exact for mean in means])
    result = {"rows": rows, **keys, "baseline": 100 * min(np.mean(by_bins, axis=0), default=alpha)}
    result |= {f"spread of {name}": 100 * np.std(values) for name, values in taxes.items()}
    return result | {name: 100 * np.mean(values) for name, values in taxes.items()}


def report():
    cells = product(score_sets(), ROWS, EPSILONS, ALPHAS)
    found = Parallel(n_jobs=-1)(delayed(cell)(*each, k) for k, each in enumerate(cells))
    results, names = pl.DataFrame(found, infer_schema_length=None), [*OURS, "superset, all levels"]

    def ratios(frame, name):
        """A refusal counts as a miss, with an infinite ratio."""
        values = (frame[name] / frame["baseline"]).fill_null(np.inf).to_numpy()
        return f"{np.median(values):.2f}", f"{(values <= 0.5).mean():.0%}"

    groups = [("All", results)] + [
        (f"{title} {value:,}", frame)
        for key, title in (("alpha", "α ="), ("rows", "Rows:"))
        for (value,), frame in results.sort(key).group_by(key, maintain_order=True)
    ]
    table(
        "The ratio to the tax of Private Prediction Sets",
        [
            "Settings",
            *(f"`{name}`: {what}" for name in names for what in ("median", "at most 0.5")),
        ],
        [[label, *(x for name in names for x in ratios(frame, name))] for label, frame in groups],
    )
    print("\nRefused:", {name: results[name].null_count() for name in names}, "of", len(results))
    methods = ["baseline", "P-COQS", *names, *(f"spread of {name}" for name in ("P-COQS", *OURS))]
    usual, settings = results.filter(alpha=0.1), ((1000, 1), (5000, 1), (1000, 4))
    table(
        "The tax in points of coverage at alpha = 0.1, over the five sets",
        ["Method", *(f"{rows:,} rows, ε = {e}" for rows, e in settings)],
        [[m, *(span(usual.filter(rows=n, epsilon=e)[m]) for n, e in settings)] for m in methods],
    )

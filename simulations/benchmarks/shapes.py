"""Intervals with a learned shape, beside the plain hull and pooled calibration."""

import numpy as np
import polars as pl
import real_tables
from printing import by_method, table

import fedcredal as fc
from fedcredal.experiments import flights
from fedcredal.experiments.sweeps import one_draw
from fedcredal.study.threshold_guess import prediction_range_of

TUNED_ON = ("flights", "earnings", "diamonds", "visits", "spending", "ratings")
HELD_OUT = ("wages", "hotels", "food", "deliveries", "normal errors", "heavy tails")


def rows_of(name):
    """The two made-up tables have nothing to learn."""
    if name in real_tables.SOURCES:
        return real_tables.table(name)
    if name == "flights":
        return flights.table()
    generator = np.random.default_rng(0)
    x, errors = (
        generator.normal(size=40_000),
        generator.standard_t(3 if "tails" in name else 1e9, 40_000),
    )
    return pl.DataFrame({"site": np.arange(40_000) % 5, "prediction": x, "label": x + errors})


def worst_quarter(study, rows, /, **options):
    """Coverage in the quarter of the predictions where it is least, as a mean of ten draws."""
    x, y = rows["prediction"].to_numpy(), rows["label"].to_numpy()
    quarter, covered = x.argsort().argsort() * 4 // len(x), np.zeros(4)
    for seed in range(10):
        low, high = one_draw(study, rows, seed=seed, **options).predictor.predict_interval(x).T
        covered += np.bincount(quarter, (low <= y) & (y <= high)) / np.bincount(quarter) / 10
    return f"{covered.min():.1%}"


def row(name):
    rows = rows_of(name)
    low, high = prediction_range_of(rows["prediction"].to_numpy(), rows["label"].to_numpy())
    study = fc.Study(
        score="absolute", epsilon=1, guarantee="coverage", prediction_range=(low, high)
    )

    def run(study, size, survey, baselines=False):
        options = {"guarantee": "coverage", "repeats": 60, "baselines": baselines}
        return by_method(fc.simulate(study, rows, rows=size, survey=survey, **options))

    plain, shaped = run(study, 2000, False, ["fcp"]), run(study, 2000, True, ["fcp"])
    wide = run(study.replace(prediction_range=(2 * low - high, 2 * high - low)), 2000, True)
    small = [run(study, 1000, survey)["coverage"]["size"] for survey in (False, True)]
    before, after = plain["coverage"]["size"], shaped["coverage"]["size"]
    sizes = (plain["fcp"]["size"], shaped["fcp"]["size"], before)
    sizes += (shaped["exact-hull"]["size"], after)
    shares = (after / before, wide["coverage"]["size"] / before, small[1] / small[0])
    quarters = [worst_quarter(study, rows, rows=2000, survey=survey) for survey in (False, True)]
    worst = f"{shaped['coverage']['worst_coverage']:.1%}" + " SHORT" * bool(
        shaped["coverage"]["sites_short"]
    )
    return [name, *(f"{s:,.4g}" for s in sizes), *(f"{s:.3f}" for s in shares), worst, *quarters]


def report():
    header = ["Table", "Pooled", "Pooled, same shape", "Hull", "Shaped hull, not private"]
    header += ["Shaped hull", "Share"]
    header += ["Share, range 3 times too wide", "Share at 1,000 rows", "Least covered site"]
    header += ["Worst quarter, plain", "Worst quarter, shaped"]
    table("Mean width, `coverage`, epsilon = 1", header, map(row, (*TUNED_ON, *HELD_OUT)))

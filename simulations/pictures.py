"""Draw the pictures of the README and of the manual."""

import argparse
from pathlib import Path

import numpy as np
import scans
import tasks
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

import fedcredal as fc
from fedcredal.experiments.summaries import by_cell, by_site
from fedcredal.experiments.sweeps import one_draw
from fedcredal.present.rendering import FAINT, INK, LOOKS
from fedcredal.server.rule import Rule

TITLES = {"fcp": "Pooled calibration, not private", "coverage": "fedcredal, ε = 1"}

RULE = LOOKS["coverage"]["color"]


def an_interval(axes: Axes) -> None:
    study, table = tasks.delay().values()
    predictor = one_draw(study.replace(guarantee="coverage"), table, survey=True).predictor
    x, some = np.linspace(-20, 70, 200), table.sample(2500, seed=0)
    axes.plot(some["prediction"], some["label"], ".", color=FAINT, markersize=1.5)
    axes.fill_between(x, *predictor.predict_interval(x).T, color=RULE, alpha=0.3)
    axes.set(xlim=(-20, 70), ylim=(-80, 240), title="An interval\nholds 90% of true delays")
    axes.set(xlabel="Predicted delay, minutes", ylabel="True delay, minutes")


def an_alert(axes: Axes) -> None:
    generator = np.random.default_rng(0)
    risks = 1 / (1 + np.exp(-generator.normal(-4, 2.5, (3, 10_000))))
    ill = generator.uniform(size=risks.shape) < risks
    study = fc.Study(
        score="lac",
        classes=[0, 1],
        per_class={1: 0.1},
        class_shares={1: 0.1},
        epsilon=1,
        guarantee="coverage",
    )
    releases = [fc.release(study, risks[k], ill[k].astype(int), site=str(k)) for k in range(3)]
    [cutoff] = fc.aggregate(study, releases).cutoffs().values()
    bins = np.geomspace(1e-4, 1, 30)
    axes.axvspan(cutoff, 1, color=RULE, alpha=0.3, linewidth=0, label="Flagged")
    axes.hist(risks[~ill], bins, color=FAINT, label="Other patients")
    axes.hist(risks[ill], bins, color=INK, label="Cases")
    axes.set(xscale="log", xlim=(1e-4, 1), yticks=[], title="An alert\nflags 90% of cases")
    axes.set_xticks([0.001, 0.01, 0.1, 1], ["0.1%", "1%", "10%", "100%"])
    axes.set(xlabel="Predicted risk", ylabel="Patients")
    axes.margins(y=0.4)
    axes.legend(frameon=False, loc="upper left", fontsize=9)


def a_mask(axes: Axes) -> None:
    generator = np.random.default_rng(0)
    truth = scans.lesions(1001, generator, side=40)
    images, proba = scans.segmented(truth, 0.8, generator)
    study = fc.Study(score="recall", epsilon=1, guarantee="coverage")
    predictor = fc.aggregate(study, [fc.release(study, proba[1:], truth[1:], site="a")])
    [mask] = predictor.predict_set(proba[:1])
    axes.imshow(images[0], cmap="gray_r", alpha=0.5)
    axes.imshow(np.ma.masked_equal(mask, False), cmap=ListedColormap([RULE]), alpha=0.6)
    axes.contour(truth[0], [0.5], colors=INK, linewidths=1.2)
    axes.set(xticks=[], yticks=[], title="A mask\nfinds 90% of a lesion")
    axes.set_xlabel("A scan, with the true outline")


def three_jobs() -> Figure:
    """The flights are real. The risks and the scans are made up."""
    figure = Figure(figsize=(9.5, 3.1), layout="constrained")
    for draw, axes in zip((an_interval, an_alert, a_mask), figure.subplots(1, 3), strict=True):
        draw(axes)
    return figure


def shaped_hull() -> Figure:
    study, table = tasks.delay().values()
    study, options = study.replace(guarantee="coverage"), {"survey": True}
    results = fc.simulate(study, table, guarantee="coverage", baselines=["fcp"], **options)
    figure = Figure(figsize=(9, 3.7), layout="constrained")
    left, right = figure.subplots(1, 2)
    sites, widths = by_site(results), dict(by_cell(results).select("method", "size").rows())
    order = sites.filter(method="fcp").sort("coverage")["site"].to_list()
    for method, title in TITLES.items():
        own = dict(sites.filter(method=method).select("site", "coverage").rows())
        label = f"{title}: {widths[method]:.0f} minutes wide"
        left.plot(
            [100 * own[s] for s in order], order, linestyle="none", label=label, **LOOKS[method]
        )
    left.axvline(90, color=INK, linewidth=1, linestyle="--")
    left.set(title="Every airline is covered", xlabel="Flights in their interval, %")
    left.invert_yaxis()

    x, some = np.linspace(-20, 70, 200), table.sample(2500, seed=0)
    right.plot(some["prediction"], some["label"], ".", color=FAINT, markersize=1.5)
    predictor = one_draw(study, table, **options).predictor
    right.plot(x, predictor.predict_interval(x), color=LOOKS["coverage"]["color"], linewidth=2)
    threshold = results.filter(method="fcp", repeat=0)["threshold"].to_numpy()[:1]
    pooled = Rule(predictor.study, threshold).intervals(x[:, None], None)
    right.plot(x, pooled, "--", color=LOOKS["fcp"]["color"])
    right.set(xlim=(-20, 70), ylim=(-80, 240), title="The intervals follow the errors")
    right.set(xlabel="Predicted delay, minutes", ylabel="True delay, minutes")
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    return figure


def contours() -> Figure:
    study, errors = fc.Study(score="absolute", private=False), np.linspace(0, 21, 2000)
    figure = Figure(figsize=(6.5, 3.2), layout="constrained")
    axes = figure.subplots()
    north, south = (
        fc.release(study, [0] * 9, step * np.arange(1, 10), site="a") for step in (1, 2)
    )
    axes.fill_between(errors, south.contour(errors), color=LOOKS["coverage"]["color"], alpha=0.12)
    axes.plot(
        errors, south.contour(errors), color=LOOKS["coverage"]["color"], label="South, and the hull"
    )
    axes.plot(errors, north.contour(errors), color=LOOKS["superset"]["color"], label="North")
    axes.axhline(0.2, color=INK, linewidth=1, linestyle="--", label="α = 0.2")
    axes.set(xlabel="Error, in days", ylabel="Plausibility", xticks=range(0, 21, 2), ylim=(0, 1.03))
    axes.legend(frameon=False)
    return figure


def masks() -> Figure:
    """Each row shows one site's scan of median recall under the pooled cut-off."""
    generator, sites = np.random.default_rng(0), {}
    for name, noise in (("Clear scanner", 0.15), ("Noisy scanner", 1.5)):
        truth = scans.lesions(2000, generator, side=40)
        sites[name] = (*scans.segmented(truth, noise, generator), truth)
    study = fc.Study(score="recall", epsilon=1, guarantee="coverage")
    exact = fc.Study(score="recall", private=False)
    held = {name: (proba[:1000], truth[:1000]) for name, (_, proba, truth) in sites.items()}
    together = map(np.concatenate, zip(*held.values(), strict=True))
    predictors = {
        "fcp": fc.aggregate(exact, [fc.release(exact, *together, site="all")]),
        "coverage": fc.aggregate(study, [fc.release(study, *held[s], site=s) for s in held]),
    }
    figure = Figure(figsize=(7.5, 5.4), layout="constrained")
    for row, (name, arrays) in zip(figure.subplots(2, 3), sites.items(), strict=True):
        images, proba, truth = (own[1000:] for own in arrays)
        found = {method: predictor.predict_set(proba) for method, predictor in predictors.items()}
        recalls = {k: (own & truth).sum((1, 2)) / truth.sum((1, 2)) for k, own in found.items()}
        shown = np.argsort(recalls["fcp"])[len(truth) // 2]
        row[0].imshow(images[shown], cmap="gray")
        row[0].set_ylabel(name)
        for axes, method in zip(row[1:], predictors, strict=True):
            colours = ListedColormap(["white", LOOKS[method]["color"]])
            axes.imshow(found[method][shown], cmap=colours, alpha=0.7)
            axes.contour(truth[shown], [0.5], colors=INK, linewidths=1.2)
            axes.set_xlabel(f"Finds {recalls[method].mean():.0%} at this site")
        for axes in row:
            axes.set(xticks=[], yticks=[])
    for axes, title in zip(figure.axes, ["Scan", *TITLES.values()], strict=False):
        axes.set_title(title, fontsize=10)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", default="docs/figures")
    folder = parser.parse_args().folder
    three_jobs().savefig(folder / "jobs.png", dpi=100)
    shaped_hull().savefig(folder / "coverage.png", dpi=100)
    contours().savefig(folder / "contours.png", dpi=100)
    masks().savefig(folder / "masks.png", dpi=100)


if __name__ == "__main__":
    main()

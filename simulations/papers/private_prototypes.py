"""Private supersets of full conformal credal sets: how much wider they are, and their coverage."""

import argparse
from pathlib import Path

import numpy as np
from common import federate, save, table
from matplotlib.figure import Figure

import fedcredal as fc
from fedcredal.conformal.full import product_grid, prototype_conformal
from fedcredal.conformal.prototype import projected
from fedcredal.experiments import flights

ALPHA, CALIBRATION, HOURS = 0.1, 2000, 2.5


def studies(dimension: int, radius: float) -> dict[str, fc.Study]:
    features = [f"x{k}" for k in range(dimension)]
    study = fc.Study(score="prototype", features=features, radius=radius, alpha=ALPHA, epsilon=1)
    return {
        "not private": study.replace(private=False),
        "`coverage`": study.replace(guarantee="coverage"),
        "`superset`": study,
    }


def extra(study: fc.Study, exact: fc.Study, rows: int, draws: int, generator) -> str:
    """The mean share by which a study's radius exceeds that of the exact one."""
    if not fc.plan(study, rows).feasible:
        return "refused"
    shares = []
    for _ in range(draws):
        site = {"site": (generator.normal(size=(rows, len(study.features))), None)}
        wide, narrow = (federate(s, site, generator).threshold() for s in (study, exact))
        shares.append(wide / narrow - 1)
    return f"{np.mean(shares):+.1%}"


def widths(draws: int, generator: np.random.Generator) -> None:
    """Standard normal points, in a ball that holds nearly all of them."""
    lines = []
    for dimension in (1, 2, 16, 128):
        exact, coverage, superset = studies(dimension, np.sqrt(dimension) + 2).values()
        cells = [
            " / ".join(
                extra(study, exact, rows, draws, generator) for study in (superset, coverage)
            )
            for rows in (1000, 2000, 5000, 20_000)
        ]
        lines.append([dimension, *cells])
    print("Extra radius at epsilon = 1: `superset` / `coverage`\n")
    table(["Dimensions", "1,000 rows", "2,000", "5,000", "20,000"], lines)


def airlines(draws: int, generator: np.random.Generator, figures: Path | None) -> None:
    """Each flight's outcome is the pair (predicted delay, actual delay), in hours."""
    data = {name: np.column_stack(rows) / 60 for name, rows in flights.sites("delay").items()}
    axis = np.linspace(-HOURS, HOURS, 101)
    grid = product_grid(axis, axis)
    grid = grid[np.linalg.norm(grid, axis=1) <= HOURS]
    found: dict[str, list] = {}
    for _ in range(draws):
        shuffled = {name: generator.permutation(rows) for name, rows in data.items()}
        sites = {name: (rows[:CALIBRATION], None) for name, rows in shuffled.items()}
        exact = {
            name: prototype_conformal(projected(rows, HOURS), grid).contour()
            for name, (rows, _) in sites.items()
        }
        regions = {}
        for method, study in studies(2, HOURS).items():
            predictor = federate(study, sites, generator)
            regions[method] = predictor.credal_set(grid).ihdr(ALPHA)
            by_site = [
                [
                    (predictor.p_values(rows[CALIBRATION:], site=name) > ALPHA).mean(),
                    (predictor.p_values(rows[CALIBRATION:]) > ALPHA).mean(),
                    (predictor.contour(grid, site=name) >= exact[name]).all(),
                    regions[method].sum() / (np.max(list(exact.values()), axis=0) > ALPHA).sum(),
                ]
                for name, rows in shuffled.items()
            ]
            found.setdefault(method, []).append(by_site)
    lines = []
    for method, values in found.items():
        own, hull, holds, area = np.mean(values, axis=0).T
        share = f"{round(holds.sum() * draws):,} of {draws * len(data):,}"
        lines.append([method, f"{own.min():.1%}", f"{hull.min():.1%}", share, f"{area[0]:.2f}"])
    header = ["Worst airline, own ball", "Worst airline, hull", "Holds the full contour"]
    table(["Flights", *header, "Hull's area, against exact"], lines)

    figure = Figure((5.5, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot(*np.vstack([rows[:150] for rows in data.values()]).T, ".", color="0.6", ms=2)
    for k, (method, region) in enumerate(regions.items()):
        axes.tricontour(*grid.T, region, [0.5], colors=f"C{k}")
        axes.plot([], [], f"C{k}", label=method.strip("`"))
    axes.set(xlim=(-2, 3.8), ylim=(-2, 2.5), aspect=1, title="The hull's IHDR for 11 airlines")
    axes.set(xlabel="predicted delay (hours)", ylabel="actual delay (hours)")
    axes.legend()
    save(figure, figures, "prototypes-flights.png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=50, help="for the widths")
    parser.add_argument("--splits", type=int, default=400, help="for the flights")
    parser.add_argument("--figures", type=Path, help="a folder for the pictures")
    args = parser.parse_args()
    widths(args.draws, np.random.default_rng(0))
    airlines(args.splits, np.random.default_rng(1), args.figures)


if __name__ == "__main__":
    main()

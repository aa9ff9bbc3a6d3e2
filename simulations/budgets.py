"""Sweep epsilon from 0.25 to 8 on one task, and print its table for docs/simulations.md.

    python simulations/budgets.py delay
    python simulations/budgets.py bands
    python simulations/budgets.py stroke stroke.csv
    python simulations/budgets.py digits mnist.npz

Exits with 1 if a hull leaves a site short of the target by more than chance explains.
"""

import argparse
import sys
from pathlib import Path

import polars as pl
import tasks

import fedcredal as fc
from fedcredal.experiments import plots
from fedcredal.experiments.engine.methods import METHODS
from fedcredal.experiments.report.findings import amount
from fedcredal.server.rule import size_name
from fedcredal.experiments.summaries import by_cell

BUDGETS = [0.25, 0.5, 1, 2, 4, 8]
TASKS = {"delay": tasks.delay, "bands": tasks.bands, "stroke": tasks.stroke, "digits": tasks.digits}


def entry(cell: dict) -> str:
    if not cell["repeats"]:
        return cell["note"].removeprefix("refused: ")
    worst = f"{100 * cell['worst_coverage']:.1f}"
    return f"{f'**{worst}**' if cell['sites_short'] else worst} / {amount(cell['size'])}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("data", type=Path, nargs="?", help="for stroke and digits")
    parser.add_argument("--repeats", type=int, default=200)
    parser.add_argument("--out", type=Path, help="default: results/TASK")
    parser.add_argument("--figure", type=Path, help="also save size against epsilon here")
    given = parser.parse_args()
    if (given.data is None) == (given.task in ("stroke", "digits")):
        parser.error("stroke and digits need the path of their data; the others take none")
    task = TASKS[given.task](*([given.data] if given.data else []))
    out = given.out or Path("results", given.task)
    results = fc.sweep(**task, epsilon=BUDGETS, repeats=given.repeats, out=out)
    if given.figure:
        plots.size(results, name=size_name(task["study"])).savefig(given.figure, dpi=110)

    cells = by_cell(results)
    print("| Method |", " | ".join(f"ε = {epsilon:g}" for epsilon in BUDGETS), "|")
    print("|---" * (len(BUDGETS) + 1) + "|")
    for rows in cells.drop_nulls("epsilon").partition_by("method"):
        print(
            f"| {METHODS[rows['method'][0]].title} |", " | ".join(map(entry, rows.to_dicts())), "|"
        )
    for cell in cells.filter(pl.col("epsilon").is_null()).to_dicts():
        where = f"worst site {cell['worst_site']}, {cell['sites_short']} short"
        print(f"{METHODS[cell['method']].title}: {entry(cell)} ({where})")
    medians = cells.filter(method="pps")["median_size"]
    print("Private Prediction Sets, median size:", ", ".join(map(amount, medians)))
    print(f"The widest 95% interval of a coverage is ± {100 * cells['worst_margin'].max():.1f}")
    hulls = cells.filter(pl.col("method").is_in(["exact-hull", "superset", "coverage"]))
    sys.exit(bool(hulls["sites_short"].sum()))


if __name__ == "__main__":
    main()

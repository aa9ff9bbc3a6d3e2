"""Every method on the flights with the plain score, as epsilon varies."""

import tasks
from printing import table

import fedcredal as fc
from fedcredal.experiments.methods import METHODS
from fedcredal.experiments.page import amount
from fedcredal.experiments.summaries import by_cell


def row(cell):
    method = METHODS[cell["method"]].title
    figures = f"{cell['worst_coverage']:.1%}", cell["sites_short"], amount(cell["size"])
    return [method, f"{cell['epsilon']:g}" if cell["epsilon"] else "–", *figures]


def report():
    results = fc.sweep(**tasks.delay(), epsilon=[0.5, 1, 4], guarantee=["superset", "coverage"])
    header = ["Method", "ε", "Least covered airline", "Airlines short", "Mean width, minutes"]
    table("The flights", header, map(row, by_cell(results).to_dicts()))

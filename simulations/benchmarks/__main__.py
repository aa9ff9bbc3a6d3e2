"""The figures in docs/figures.md: python simulations/benchmarks [PART...]."""

import argparse
import sys
import warnings
from importlib import import_module
from pathlib import Path

# A process starts with its parent's peak memory, so the parts that measure it come first.
PARTS = "commands scale budgets shapes pools strata monitoring tax contours small_sites speed"
PARTS += " keepers ledger tallies tasks_by_interface on_flower refusals recall times recall_speed"
PARTS += " people preview"
PARTS += " uncertainty validation decisions"

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("parts", nargs="*", metavar="PART", help=f"Of: {PARTS}. Default: all")
parser.add_argument("--mnist", type=Path, help="MNIST.npz. Default: made-up or small images")
options = parser.parse_args()
parts = options.parts or PARTS.split()
if unknown := set(parts) - set(PARTS.split()):
    parser.error(f"there is no part {min(unknown)!r}")
sys.path.append(str(Path(__file__).parents[1]))
if __name__ == "__main__":
    for part in parts:
        report = import_module(part).report
        warnings.simplefilter("ignore")
        with_digits = part in ("recall", "uncertainty", "validation", "decisions")
        report(options.mnist) if with_digits else report()

"""The figures in docs/benchmarks.md: python simulations/benchmarks [--stroke CSV] [--mnist NPZ]."""

import argparse
from pathlib import Path

import contours
import small_sites
import speed
import tax
from score_sets import score_sets

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--only", choices=["tax", "contours", "small-sites", "speed"])
parser.add_argument("--stroke", type=Path, help="a table of label and class probabilities")
parser.add_argument("--mnist", type=Path, help="x_train, y_train, x_test and y_test")
parser.add_argument("--draws", type=int, default=100)
options = parser.parse_args()

if options.only in (None, "tax", "contours"):
    sets = score_sets(options.stroke, options.mnist)
if options.only in (None, "tax"):
    tax.report(sets, options.draws)
if options.only in (None, "contours"):
    contours.report(sets, options.draws)
if options.only in (None, "small-sites"):
    small_sites.report()
if options.only in (None, "speed"):
    speed.report()

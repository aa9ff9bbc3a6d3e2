"""The `pooled` guarantee on 100 sites of 200 flights at epsilon = 1, with no settings.

Exits with 1 if it covers too little of the pooled rows, or over 2 points more than the pooled
rule with no privacy.
"""

import argparse
import sys

import tasks

import fedcredal as fc
from fedcredal.experiments.splits import Split
from fedcredal.experiments.summaries import by_cell

MOST_OVERSHOOT = 0.02


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=500)
    repeats = parser.parse_args().repeats
    missed = False
    print("| Task | `pooled` | Not private | Overshoot, points | Worst site |\n" + "|---" * 5 + "|")
    for name, task in (("delay", tasks.delay()), ("bands", tasks.bands())):
        # Sorting by airline gives about nine sites to each, so the sites really differ.
        split = Split("shift", along="site")
        results = fc.simulate(
            **task,
            split=split,
            sites=100,
            rows=200,
            guarantee="pooled",
            baselines=["fcp"],
            repeats=repeats,
        )
        cells = {cell["method"]: cell for cell in by_cell(results).to_dicts()}
        private, exact = cells["pooled"], cells["fcp"]
        overshoot = private["pooled_coverage"] - exact["pooled_coverage"]
        shown = [
            f"{c['pooled_coverage']:.2%} ± {100 * c['pooled_margin']:.2f}" for c in (private, exact)
        ]
        shown += [f"{100 * overshoot:.2f}", f"{private['worst_coverage']:.1%}"]
        print(f"| {name} |", " | ".join(shown), "|")
        short = private["pooled_coverage"] + private["pooled_margin"] < 1 - task["study"].alpha
        missed |= short or overshoot > MOST_OVERSHOOT
    sys.exit(missed)


if __name__ == "__main__":
    main()

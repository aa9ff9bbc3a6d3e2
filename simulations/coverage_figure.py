"""Draw the README's figure: each airline's coverage, pooled and under the private hulls."""

import argparse
from pathlib import Path

import tasks

import fedcredal as fc
from fedcredal.experiments import plots


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figure", type=Path, nargs="?", default="docs/figures/coverage.png")
    path = parser.parse_args().figure
    results = fc.simulate(**tasks.delay(), guarantee=["superset", "coverage"], baselines=["fcp"])
    figure = plots.coverage(results, ["fcp", "coverage", "superset"], width=7.5)
    figure.set_figheight(4.2)
    figure.axes[0].set(
        xlabel="Share of flights whose delay falls in the interval", ylabel="Airline"
    )
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    main()

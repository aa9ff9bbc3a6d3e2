"""The repeats of one cell. Workers import this module, so it stays clear of polars."""

from dataclasses import dataclass, replace

import numpy as np

from fedcredal.experiments.engine.calibrators import Calibrated, SweepCell, calibrators
from fedcredal.experiments.engine.consortium import SimulatedSite, drawn_rows, noise_source
from fedcredal.experiments.engine.methods import CannotRun
from fedcredal.experiments.engine.scored import MEASURES, Scored
from fedcredal.types import Floats, Ints

# After this many draws of a site, only the best few of a method's settings go on.
_ENOUGH_TO_CHOOSE, _FINALISTS = 2_000, 3


@dataclass(frozen=True, eq=False)
class Measured:
    """One cell's results.

    `measures` has shape (repeats, sites, strata, len(MEASURES)), or is None if nothing could run.
    """

    cell: SweepCell
    measures: Floats | None
    note: str | None


def run_cell(
    cell: SweepCell, scored: Scored, sites: list[SimulatedSite], repeats: int, seed: int
) -> Measured:
    """Run a cell's repeats. Of a method's settings, the one with the smallest regions is kept."""
    scored = replace(scored, values=scored.values.copy())
    try:
        choices = calibrators(cell, scored, sites)
    except CannotRun as obstacle:
        return Measured(cell, None, str(obstacle))
    found = np.full((len(choices), repeats, len(sites), scored.strata, len(MEASURES)), np.nan)
    calibrate, running = list(choices.values()), np.arange(len(choices))
    sign = -1 if scored.study.task.cost_name == "lower bound" else 1
    for repeat in range(repeats):
        scored.redraw(seed, repeat)
        calibration, tests = drawn_rows(sites, seed, repeat)
        for k in running:
            calibrated = calibrate[k](calibration, noise_source(seed, repeat))
            _measure(scored, calibrated, tests, found[k, repeat])
        enough = (repeat + 1) * len(sites) >= _ENOUGH_TO_CHOOSE and len(running) > _FINALISTS
        if enough or repeat + 1 == repeats:
            sizes = sign * found[running, : repeat + 1, ..., 1].mean(axis=(1, 2, 3))
            running = running[np.argsort(sizes, kind="stable")[:_FINALISTS]]
    return Measured(cell, found[running[0]], list(choices)[running[0]])


def _measure(scored: Scored, calibrated: Calibrated, tests: list[Ints], out: Floats) -> None:
    rules, binds = calibrated
    if len(rules) == 1:
        site = np.repeat(np.arange(len(tests)), list(map(len, tests)))
        scored.measure(rules[0], np.concatenate(tests), site, out)
    else:
        for k, (rule, own) in enumerate(zip(rules, tests, strict=True)):
            scored.measure(rule, own, np.zeros(len(own), dtype=np.int64), out[k : k + 1])
    if binds is not None:
        out[..., 3] = binds

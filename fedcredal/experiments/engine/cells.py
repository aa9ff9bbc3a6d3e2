"""The repeats of one cell. Workers import this module, so it stays clear of polars."""

from dataclasses import dataclass

import numpy as np

from fedcredal.experiments.engine.calibrators import Cell, Refused, calibrators
from fedcredal.experiments.engine.consortium import SimulatedSite, drawn_rows, noise_source
from fedcredal.experiments.engine.scored import MEASURES, Scored
from fedcredal.server.rule import is_open
from fedcredal.types import Floats


@dataclass(frozen=True, eq=False)
class Measured:
    """`measures` has shape (repeats, sites, strata, len(MEASURES)); None if nothing could run."""

    cell: Cell
    measures: Floats | None
    note: str | None


def run_cell(
    cell: Cell, scored: Scored, sites: list[SimulatedSite], repeats: int, seed: int
) -> Measured:
    """A method with settings to choose from gets the one whose regions came out smallest."""
    try:
        choices = calibrators(cell, scored, sites)
    except Refused as refusal:
        return Measured(cell, None, str(refusal))
    found = np.full((len(choices), repeats, len(sites), scored.strata, len(MEASURES)), np.nan)
    for repeat in range(repeats):
        calibration, tests = drawn_rows(sites, seed, repeat)
        test, site = np.concatenate(tests), np.repeat(np.arange(len(sites)), list(map(len, tests)))
        for measures, calibrate in zip(found[:, repeat], choices.values(), strict=True):
            rules, binds = calibrate(calibration, noise_source(seed, repeat))
            if len(rules) == 1:
                scored.measure(rules[0], test, site, measures)
            else:
                for k, (rule, own) in enumerate(zip(rules, tests, strict=True)):
                    scored.measure(
                        rule, own, np.zeros(len(own), dtype=np.int64), measures[k : k + 1]
                    )
            if binds is not None:
                measures[..., 3] = binds
    sizes = found[..., 1].mean(axis=(1, 2, 3))
    best = int(
        (-sizes if scored.study.side == "lower" and is_open(scored.study) else sizes).argmin()
    )
    return Measured(cell, found[best], list(choices)[best])

"""The repeats of one cell. Workers import this module, so it stays clear of polars."""

import warnings
from dataclasses import dataclass

import numpy as np

from fedcredal.errors import FedcredalWarning
from fedcredal.experiments.consortium import Site, drawn_rows, noise_source
from fedcredal.experiments.rules import Cell, Refused, rules
from fedcredal.experiments.scored import Scored
from fedcredal.types import Floats


@dataclass(frozen=True, eq=False)
class Measured:
    """`measures` has shape (repeats, sites, groups, len(MEASURES)); None if nothing could run."""

    cell: Cell
    measures: Floats | None
    note: str | None


MEASURES = ("coverage", "size", "threshold", "binds")


def run_cell(cell: Cell, scored: Scored, sites: list[Site], repeats: int, seed: int) -> Measured:
    """A method with settings to choose from gets the one whose regions came out smallest."""
    try:
        choices = rules(cell, scored, sites)
    except Refused as refusal:
        return Measured(cell, None, str(refusal))
    found = np.full((len(choices), repeats, len(sites), scored.groups, len(MEASURES)), np.nan)
    # An unbounded region is a result here, and shows in the table.
    with warnings.catch_warnings(action="ignore", category=FedcredalWarning):
        for repeat in range(repeats):
            calibration, test = drawn_rows(sites, seed, repeat)
            values = [scored.values[rows] for rows in calibration]
            for measures, rule in zip(found[:, repeat], choices.values(), strict=True):
                thresholds, binding = rule(values, noise_source(seed, repeat))
                measures[..., 2] = thresholds
                if binding is not None:
                    measures[..., 3] = np.arange(len(sites))[:, None] == binding
                for own, rows in zip(measures, test, strict=True):
                    own[:, 0] = scored.coverage(rows, own[:, 2])
                    own[:, 1] = scored.size(rows, own[:, 2])
    best = int(found[..., 1].mean(axis=(1, 2, 3)).argmin())
    return Measured(cell, found[best], list(choices)[best])

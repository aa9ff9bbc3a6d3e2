"""How many rows of a table an alert flags."""

import numpy as np

from fedcredal.auditing.counting import counted
from fedcredal.server.scorecard import CELLS, COVERED
from fedcredal.study.study import Study
from fedcredal.types import Bools, Ints


class FlagCounts:
    """A running scorecard's counts for each listed group, and last for the rows in none."""

    def __init__(self, study: Study) -> None:
        self._names = ["", *(f" in group {group}" for group in study.groups or ())]
        self._counts = np.zeros((len(self._names), CELLS), dtype=np.int64)

    def add(self, flagged: Bools, groups: Ints | None) -> None:
        size = len(self._counts)
        places = np.zeros(len(flagged), dtype=np.int64) if groups is None else groups % size
        self._counts += counted(flagged, places, size).counts.astype(np.int64)

    def lines(self) -> list[str]:
        counts = [self._counts.sum(axis=0), *self._counts]
        return [
            f"flagged {own[COVERED]:,} of {rows:,} rows{name} ({own[COVERED] / rows:.1%})"
            for name, own in zip(self._names, counts, strict=False)
            if (rows := own.sum())
        ]

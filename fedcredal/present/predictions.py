"""A table with each row's region added, a batch at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property, partial
from typing import Any

import numpy as np
import polars as pl

from fedcredal.assess.breakdown import sums
from fedcredal.credal.measures import RowUncertainty
from fedcredal.data.identifiers import LINE
from fedcredal.data.names import find_columns, name_of
from fedcredal.data.table import Progress
from fedcredal.errors import InputError
from fedcredal.server.predictor import Predictor
from fedcredal.site.study_table import StudyTable
from fedcredal.study.assembly import TASKS
from fedcredal.study.study import Study
from fedcredal.study.tasks.decisions import Decisions
from fedcredal.study.tasks.task import Cut
from fedcredal.types import Bools, Floats, Ints

FIRST_COLUMNS = tuple({task.added: None for task in TASKS if task.added})
"""Every table of predictions has one of these pairs."""


class FlagCounts:
    """A running count of the rows that an alert flags, in all and in each listed group."""

    def __init__(self, study: Study) -> None:
        self._names = ["", *(f" in group {group}" for group in study.groups or ())]
        self._counts = np.zeros((2, len(self._names)), dtype=np.int64)

    def add(self, flagged: Bools, groups: Ints | None) -> None:
        self._counts[:, 0] += [flagged.sum(), len(flagged)]
        if groups is not None:
            size = len(self._names) - 1
            self._counts[:, 1:] += [sums(groups[flagged], size), sums(groups, size)]

    def lines(self) -> list[str]:
        return [
            f"flagged {flagged:,} of {rows:,} rows{name} ({flagged / rows:.1%})"
            for name, flagged, rows in zip(self._names, *self._counts, strict=True)
            if rows
        ]


def are_added(names: list[str]) -> bool:
    """Whether these are the columns that `Predictions` adds, with some options and prefix."""
    for first, second in FIRST_COLUMNS if names else ():
        prefix = names[0].removesuffix(first)
        if names[:2] == [prefix + first, prefix + second]:
            later = tuple(
                prefix + start
                for start in ("flagged", "answer", "risk_", "contour_", "uncertainty_")
            )
            return all(
                name.startswith(later) or name.endswith((first, second)) for name in names[2:]
            )
    return False


@dataclass(frozen=True)
class Predictions:
    """Which columns to add. `at` lists the labels at which a regression's contour is wanted."""

    predictor: Predictor
    alpha: float | None = None
    site: str | None = None
    contours: bool = False
    at: tuple[float, ...] = ()
    uncertainty: bool = False
    prefix: str = ""
    counts: FlagCounts | None = None
    """For an alert: where the flagged rows are counted."""

    def header(self, source: StudyTable) -> list[str]:
        """The table's own columns, and then the new ones."""
        added = [self.prefix + name for name in self._names()]
        for name, places in zip(added, find_columns(source.table.header, added), strict=True):
            if places:
                raise InputError(
                    f"{source.table.path} already has a column named {name!r}. "
                    "Give --prefix TEXT to name the new columns apart"
                )
        return [*source.table.header, *added]

    def batches(
        self, source: StudyTable, separator: str | None, progress: Progress | None = None
    ) -> Iterator[pl.DataFrame]:
        """The rows for a text file with this `separator`, or else with the outputs as numbers."""
        rows = 0
        # With a stated decimal mark, a cell such as 7.844 would be misread in our own output.
        typed = separator is None or source.columns.decimal is not None
        verbatim = separator == "," and not typed
        frames = source.frames(progress, as_text=not (typed or verbatim), verbatim=verbatim)
        for batch in source.batches(frames):
            with source.table.located(batch.cells[LINE]):
                column = partial(source.role_in, batch.cells)
                groups = self.predictor.groups_of(column, len(batch.cells), self.site)
                found = self._of(source.outputs(batch), groups)
            added = [_column(cells).alias(f"new {k}") for k, cells in enumerate(found)]
            rows += len(batch.cells)
            cells = (source.typed(batch) if typed else batch.cells).hstack(added)
            cells.drop_in_place(LINE)  # `drop` would plan a query over every column.
            yield cells
        if not rows:
            raise InputError(f"{source.table.path} has no rows")

    def _names(self) -> list[str]:
        names = self.predictor.study.task.headers
        if isinstance(self.predictor.study.task, Decisions):
            names += ["risk_low", "risk_high"]
        names += [f"contour_{name_of(label)}" for label in self._contour_labels]
        if self.uncertainty:
            self.predictor.check_uncertainty()
            names += [f"uncertainty_{measure.name}" for measure in fields(RowUncertainty)]
        return names

    @cached_property
    def _contour_labels(self) -> Sequence[Any]:
        return self.predictor.study.task.contour_labels(self.at) if self.contours or self.at else ()

    def _of(self, outputs: Floats, groups: Ints | None) -> list[Any]:
        rule = self.predictor.rule(self.alpha, self.site)
        columns = rule.task.cells(outputs, Cut(rule.thresholds, groups))
        if self.counts:
            self.counts.add(columns[rule.task.headers.index("flagged")], groups)
        if isinstance(rule.task, Decisions):
            columns += [*self.predictor.risks(outputs, groups, self.site).T]
        if self._contour_labels:
            contours = self.predictor.plausibilities(outputs, self.at or None, self.site, groups)
            columns += [*contours.T]
        if self.uncertainty:
            columns += vars(self.predictor.measures(outputs, groups, self.site)).values()
        return columns


def _column(cells: Any) -> pl.Series:
    return pl.Series(cells[0]).gather(cells[1]) if isinstance(cells, tuple) else pl.Series(cells)

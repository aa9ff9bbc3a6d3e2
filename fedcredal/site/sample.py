"""What a mechanism reads from a site's rows. It never leaves the site."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from fedcredal.privacy.noise import Noise
from fedcredal.tasks.task import Task
from fedcredal.types import Bools, Floats, Ints

if TYPE_CHECKING:
    from fedcredal.site.rows import SiteRows


@dataclass(frozen=True, eq=False, repr=False)
class Sample:
    """What a mechanism reads from each row, and whose row it is.

    `values` holds one score a row, or (score, stratum or -1) if the study has strata, or a point
    for the score `prototype`, or the cell in which a count puts the row. `people` numbers each
    row's person from 0 with no gaps, or is None if the unit is the row.
    """

    values: Floats
    people: Ints | None = None

    @property
    def size(self) -> int:
        """The public count: of people if they are the unit, else of rows."""
        return len(self.values) if self.people is None else int(self.people.max(initial=-1)) + 1

    def take(self, rows: Bools | None) -> "Sample":
        return self if rows is None else Sample(self.values[rows], renumbered(self.people, rows))

    def padded(self, blank: Any, units: int) -> "Sample":
        """With so many more units, each of one row that holds `blank`."""
        if not units:
            return self
        values = np.concatenate([self.values, np.repeat([blank], units, axis=0)])
        if self.people is None:
            return Sample(values)
        return Sample(values, np.append(self.people, self.size + np.arange(units)))

    def one_row_each(self, noise: Noise) -> Floats:
        """All the rows, or one for each person, picked in secret."""
        if self.people is None:
            return self.values
        order = noise.permutation(len(self.values))
        return self.values[order[np.unique(self.people[order], return_index=True)[1]]]


def scored(task: Task, rows: "SiteRows", noise: Noise) -> Sample:
    """Each row's score. One that overflows, or whose outputs are not valid, is the worst."""
    values = task.scores(rows.outputs, rows.labels, noise)
    values[np.isnan(values)] = np.inf
    if task.strata.divided:
        values = task.with_strata(rows.outputs, rows.labels, rows.groups, values)
    if rows.invalid is not None and task.score.labelled:
        scores_in(values)[rows.invalid] = np.inf
    return Sample(values, rows.people)


def scores_in(values: Floats) -> Floats:
    """The scores among a Sample's values, without their strata."""
    return values if values.ndim == 1 else values[:, 0]


def renumbered(people: Ints | None, rows: Bools | Ints) -> Ints | None:
    return None if people is None else np.unique(people[rows], return_inverse=True)[1]

"""What a mechanism reads from a site's rows. It never leaves the site."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from fedcredal.privacy.noise import Noise, uniform
from fedcredal.site.person_weights import even_weights, pick_chances, picked
from fedcredal.tasks.task import Task
from fedcredal.types import Bools, Floats, Ints

if TYPE_CHECKING:
    from fedcredal.site.rows import SiteRows


@dataclass(frozen=True, eq=False, repr=False)
class Sample:
    """What a mechanism reads from each row, and whose row it is.

    `values` holds one score a row, or (score, stratum or -1) if the study has strata, or a point
    for the score `prototype`, or the cell in which a count puts the row. `people` numbers each
    row's person from 0 with no gaps, or is None if the unit is the row. `weights` has each
    row's chance of standing for its person, or is None if a person's rows are equally likely.
    """

    values: Floats
    people: Ints | None = None
    weights: Floats | None = None

    @property
    def size(self) -> int:
        """The public count: of people if they are the unit, else of rows."""
        return len(self.values) if self.people is None else int(self.people.max(initial=-1)) + 1

    def take(self, rows: Bools | None) -> "Sample":
        """The rows of some of the units. A person's rows are all taken, or none is."""
        if rows is None:
            return self
        weights = None if self.weights is None else self.weights[rows]
        return Sample(self.values[rows], renumbered(self.people, rows), weights)

    def padded(self, blank: Any, units: int) -> "Sample":
        """With so many more units, each of one row that holds `blank`."""
        if not units:
            return self
        values = np.concatenate([self.values, np.repeat([blank], units, axis=0)])
        if self.people is None:
            return Sample(values)
        weights = None if self.weights is None else np.append(self.weights, np.ones(units))
        return Sample(values, np.append(self.people, self.size + np.arange(units)), weights)

    def one_row_each(self, noise: Noise) -> Floats:
        """All the rows, or one for each person, picked in secret.

        A person for whom none is picked gets one that is in no stratum, or in no cell.
        """
        if self.people is None:
            return self.values
        weights = even_weights(self.people) if self.weights is None else self.weights
        rows = picked(self.people, weights, uniform(noise, self.size))
        values = self.values[rows]
        if (none := rows < 0).any():
            values[none] = -1 if values.ndim == 1 else (np.inf, -1)
        return values


def scored(task: Task, rows: "SiteRows", noise: Noise) -> Sample:
    """Each row's score. One that overflows, or whose outputs are not valid, is the worst."""
    values = task.scores(rows.outputs, rows.labels, noise)
    values[np.isnan(values)] = np.inf
    if task.strata.divided:
        values = task.with_strata(rows.outputs, rows.labels, rows.groups, values)
    if rows.invalid is not None:
        scores_in(values)[rows.invalid] = np.inf
    return Sample(values, rows.people, pick_chances(task, rows))


def scores_in(values: Floats) -> Floats:
    """The scores among a Sample's values, without their strata."""
    return values if values.ndim == 1 else values[:, 0]


def renumbered(people: Ints | None, rows: Bools | Ints) -> Ints | None:
    return None if people is None else np.unique(people[rows], return_inverse=True)[1]

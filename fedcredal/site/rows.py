"""A site's rows, and what a mechanism reads from them. Neither ever leaves the site.

Checked rows are scored to give a Sample. If the unit is the person, one of each person's rows is
then picked to stand for them. Proof: docs/proofs/strata.md, "One row a person".
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from fedcredal.privacy.noise import Noise, OpenDPNoise, uniform
from fedcredal.study.study import Study
from fedcredal.study.tasks.own_scores import Scorer
from fedcredal.study.tasks.task import Task
from fedcredal.types import Bools, Floats, Ints

# Chances are added up as whole numbers of so many steps, so that no rounding passes from one person
# to the next. The steps are coarse enough that chances which add up to 1 leave none over.
_STEPS = 2**48


class PersonColumn(NamedTuple):
    """A site's answer to the question which column names people.

    `header` is that column's, or NO_COLUMN if there is none. In that case, `others` has the headers
    that raised the question, in lower case.
    """

    header: str
    others: frozenset[str] = frozenset()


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
        return Sample(self.values[rows], _renumbered(self.people, rows), weights)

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


@dataclass(frozen=True, eq=False, repr=False)
class SiteRows:
    """Rows that passed every check of a study.

    `labels` are class positions or numbers, and `groups` positions among the study's groups, or
    -1. `people` is as in a Sample. `identifiers` has each row's person as text, where it is known.
    `invalid` marks any rows whose outputs were not valid, and `person_column` is the site's answer
    to who a row is, if it gave one. For masks, `shapes` has those of the cases.
    """

    outputs: Floats
    labels: Floats | Ints | None
    people: Ints | None = None
    groups: Ints | None = None
    identifiers: Any = None
    invalid: Bools | None = None
    person_column: PersonColumn | None = None
    shapes: frozenset[tuple[int, ...]] = frozenset()

    def __len__(self) -> int:
        return len(self.outputs)

    @property
    def size(self) -> int:
        return len(self) if self.people is None else int(self.people.max()) + 1

    def take(self, rows: Bools | Ints | None) -> "SiteRows":
        if rows is None:
            return self
        places = np.flatnonzero(rows) if rows.dtype == bool else rows
        names = ("outputs", "labels", "groups", "identifiers", "invalid")
        columns = {k: v[places] for k in names if (v := getattr(self, k)) is not None}
        return replace(self, **columns, people=_renumbered(self.people, places))

    def strata(self, study: Study) -> Ints:
        """Each row's stratum, or -1."""
        return study.task.places(len(self), self.labels, self.groups)

    def sample(
        self, study: Study, scorer: Scorer | None = None, noise: Noise | None = None
    ) -> Sample:
        return scored(study.task_with(scorer), self, noise or OpenDPNoise())


def scored(task: Task, rows: SiteRows, noise: Noise) -> Sample:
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


def _renumbered(people: Ints | None, rows: Bools | Ints) -> Ints | None:
    return None if people is None else np.unique(people[rows], return_inverse=True)[1]


def even_weights(people: Ints) -> Floats:
    """Each person's weight of 1, divided equally among their rows."""
    return 1 / np.bincount(people)[people]


def promised_weights(task: Task, rows: SiteRows) -> Floats:
    """Each row's weight in the promise.

    A person weighs 1 in each listed class that they have. That is divided equally among their
    groups, and then among their rows, or for `recall` their true labels. Their rows in no stratum
    weigh nothing, unless they have no others.
    """
    if (people := rows.people) is None:
        return np.ones(len(rows))
    strata, classes = task.places(len(rows), rows.labels, rows.groups), len(task.strata.chances)
    inside = strata >= 0
    weights = np.where(np.bincount(people, inside)[people] > 0, 0.0, even_weights(people))
    pairs, pair = np.unique((people * len(task.strata) + strata)[inside], return_inverse=True)
    owners, places = np.divmod(pairs, len(task.strata))
    _, same_class, groups = np.unique(owners * classes + places % classes, False, True, True)
    amounts = task.amounts(len(rows), rows.labels)[inside]
    weights[inside] = amounts / (np.bincount(pair, amounts) * groups[same_class])[pair]
    return weights


def pick_chances(task: Task, rows: SiteRows) -> Floats | None:
    """Each row's chance of standing for its person, or None if a person's rows are all alike.

    With several listed classes, a person's chances may add up to less than 1.
    """
    if rows.people is None or not task.strata.divided:
        return None
    strata, chances = task.places(len(rows), rows.labels, rows.groups), task.strata.chances
    return promised_weights(task, rows) * np.where(strata < 0, 1, chances[strata % len(chances)])


def picked(people: Ints, chances: Floats, draws: Floats) -> Ints:
    """Each person's row, or -1 for none, given a uniform draw from 0 to 1 for each person."""
    order, counts = np.argsort(people, kind="stable"), np.bincount(people)
    owners, starts = people[order], np.cumsum(counts) - counts
    steps = np.ceil(chances[order] * _STEPS).astype(np.uint64)
    ends = np.cumsum(steps)
    ends -= (ends - steps)[starts][owners]  # This is exact even where the sum has wrapped around.
    passed = np.bincount(owners[ends <= (draws * _STEPS)[owners]], minlength=len(counts))
    return np.where(passed < counts, order.take(starts + passed, mode="clip"), -1)

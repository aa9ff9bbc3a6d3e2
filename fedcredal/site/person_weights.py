"""How much each of a person's rows weighs, and the pick of the one that stands for them.

Proof: docs/proofs/strata.md, "One row a person".
"""

from typing import TYPE_CHECKING

import numpy as np

from fedcredal.tasks.task import Task
from fedcredal.types import Floats, Ints

if TYPE_CHECKING:
    from fedcredal.site.rows import SiteRows

# Chances are added up as whole numbers of so many steps, so that no rounding passes from one person
# to the next. The steps are coarse enough that chances which add up to 1 leave none over.
_STEPS = 2**48


def even_weights(people: Ints) -> Floats:
    """Each person's weight of 1, divided equally among their rows."""
    return 1 / np.bincount(people)[people]


def promised_weights(task: Task, rows: "SiteRows") -> Floats:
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


def pick_chances(task: Task, rows: "SiteRows") -> Floats | None:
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

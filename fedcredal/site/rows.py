"""A site's rows, checked and then scored. Neither form ever leaves the site."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fedcredal.privacy.noise import Noise, OpenDPNoise
from fedcredal.site.person_column import PersonColumn
from fedcredal.site.sample import Sample, renumbered, scored
from fedcredal.study import scoring
from fedcredal.study.study import Study
from fedcredal.types import Bools, Floats, Ints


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
        return replace(self, **columns, people=renumbered(self.people, places))

    def strata(self, study: Study) -> Ints:
        """Each row's stratum, or -1."""
        return study.task.places(len(self), self.labels, self.groups)

    def sample(
        self, study: Study, scorer: scoring.Scorer | None = None, noise: Noise | None = None
    ) -> Sample:
        return scored(study.task_with(scorer), self, noise or OpenDPNoise())

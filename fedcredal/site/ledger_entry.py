"""One line of a ledger."""

from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from typing import Literal

from fedcredal.site.budget import Budget
from fedcredal.site.parts import Part
from fedcredal.study.release import Release

Kind = Literal["release", "survey", "recheck"]


@dataclass(frozen=True, kw_only=True)
class LedgerEntry:
    """A release, survey or recheck that was made, and its cost (None if it was not private).

    `study` is a fingerprint: for a recheck, the predictor's. `identified` says that every unit of
    the table had an identifier. `digest` and `marks` are the table's.

    The rest describe entries from older ledgers. `held_digest` is of the rows that were held back.
    `is_guessed` says that nobody may have named the column of identifiers, `keeps_zeros` that they
    were hashed with their leading zeros, and `knows_share` that `start` counts the held-back units.
    """

    time: str
    site: str
    study: str
    study_name: str | None
    epsilon: Decimal | None
    delta: Decimal | None
    budget: str | None
    release_json: str = field(repr=False)
    kind: Kind = "release"
    cohort: str | None = None
    model: str | None = None
    split: str | None = field(default=None, repr=False)
    start: int = field(default=0, repr=False)
    stop: int = field(default=1, repr=False)
    identified: bool = False
    digest: str | None = field(default=None, repr=False)
    marks: str = field(default="", repr=False)
    held_digest: str | None = field(default=None, repr=False)
    is_guessed: bool = field(default=False, repr=False)
    keeps_zeros: bool = field(default=False, repr=False)
    knows_share: bool = field(default=True, repr=False)
    number: int = field(default=0, repr=False)

    @cached_property
    def release(self) -> Release:
        return Release.from_json(self.release_json, "the release stored in the ledger")

    @property
    def cost(self) -> Budget | None:
        return None if self.epsilon is None else Budget(self.epsilon, self.delta or Decimal(0))

    @property
    def part(self) -> Part:
        return Part(self.split, self.start, self.stop)

    def is_of(self, kind: Kind, site: str, cohort: str | None) -> bool:
        return (self.kind, self.site) == (kind, site) and self.is_in(cohort)

    def is_in(self, cohort: str | None) -> bool:
        return (self.cohort or "").casefold() == (cohort or "").casefold()

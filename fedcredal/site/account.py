"""One site's entries in an open ledger, and what its budget allows. It never sees a row."""

import shlex
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from fedcredal.errors import BudgetError, TableConflictError
from fedcredal.inputs.names import NO_COLUMN, listed
from fedcredal.site import spending
from fedcredal.site.budget import FIRST_RELEASE, Budget
from fedcredal.site.ledger_entry import LedgerEntry
from fedcredal.site.ledger_file import LedgerFile
from fedcredal.site.parts import Split
from fedcredal.site.person_column import PersonColumn
from fedcredal.site.spending import Paid, Totals
from fedcredal.site.table_keys import NO_KEYS
from fedcredal.types import Keys


@dataclass(frozen=True, eq=False, repr=False)
class Account:
    """One site's entries in a ledger. With no `file` it is empty.

    Entries under other site names count too, if they used a table with these `marks`.
    """

    file: LedgerFile | None
    site: str
    marks: Collection[str] = ()
    _people: dict[int, Keys] = field(default_factory=dict)

    @cached_property
    def entries(self) -> list[LedgerEntry]:
        return spending.linked(self.file.entries(), self.site, self.marks) if self.file else []

    def people(self, entry: LedgerEntry) -> Keys:
        """The identified people of an entry's table, sorted."""
        if entry.number not in self._people:
            self._people[entry.number] = self.array(entry.number, "people")
        return self._people[entry.number]

    def sketch(self, entry: LedgerEntry) -> Keys:
        """The smallest keys of the rows that an entry used."""
        return self.array(entry.number, "rows")

    def split(self, name: str | None) -> Split | None:
        """The split of this name, or None if it is of an older format, which kept no record."""
        arrays = self.file.arrays(name) if self.file and name else None
        return Split.of(arrays) if arrays else None

    def people_used(self, entry: LedgerEntry) -> Keys:
        """The identified people of a release's table who were not held back, sorted."""
        split = self.split(entry.split)
        held = split.people[split.places < entry.start] if split else NO_KEYS
        return np.setdiff1d(self.people(entry), held, assume_unique=True)

    def totals(self) -> Totals:
        cohorts = spending.by_cohort(self.entries)
        on_word = {
            name: entries
            for name, entries in cohorts.items()
            if not all(entry.identified for entry in entries) or self._is_unconfirmed(entries)
        }
        everyone = spending.everyone_in((e for e in self.entries if e.cost), self.people)
        people = Counter[Budget]()
        for paid, count in sorted(self._paid(everyone, cohorts, ()).items()):
            people[paid.cost] += count
        most = Paid.highest(self._paid(everyone, cohorts, on_word)).cost
        bounds = {name: spending.most_paid(entries).cost for name, entries in cohorts.items()}
        by_row = not all(entry.identified for entry in self.entries if entry.cost)
        return Totals(most, bounds, dict(+people), list(on_word), by_row)

    @cached_property
    def person_columns(self) -> list[tuple[PersonColumn, bool]]:
        sites = {self.site, *(entry.site for entry in self.entries)}
        return self.file.person_columns(sites) if self.file else []

    def check_person_column(self, stated: PersonColumn | None) -> None:
        """Refuse a table whose people are not named as they were, unless it says that none are."""
        named = [said.header for said, _ in self.person_columns if said.header != NO_COLUMN]
        if not named or (stated and stated.header == NO_COLUMN):
            return
        known = f"the ledger knows the people of site {self.site!r} by the column {named[-1]!r}"
        if stated is None:
            raise TableConflictError(
                f"{known}, which these rows lack. Nothing was spent. Give that column, so that "
                "people who return are charged. If these rows have no identifiers, give --column "
                'person=- (in Python, person="-")'
            )
        if stated.header.casefold() not in map(str.casefold, named):
            raise TableConflictError(
                f"{known}, and these rows name them by {stated.header!r}, so people who return "
                f"could pass for new ones. Nothing was spent. Use {named[-1]!r} again. Or, "
                f"{self._confirming(stated.header)}"
            )

    def check_budget(
        self,
        entry: LedgerEntry,
        people: Keys,
        column: PersonColumn | None,
        budget: Budget | None,
        remedy: str | None,
    ) -> None:
        """Refuse an entry unless all the `people` of its table, and of its cohort, can pay."""
        if not entry.cost:
            return
        self._people[entry.number] = people
        cohorts = spending.by_cohort([*self.entries, entry])
        name = next(name for name, entries in cohorts.items() if entry in entries)
        people = spending.everyone_in(cohorts[name], self.people)
        unconfirmed = [
            other
            for other, entries in cohorts.items()
            if len(people) and other != name and self._is_unconfirmed(entries)
        ]
        limit, after = budget or FIRST_RELEASE, self._paid(people, cohorts, [name, *unconfirmed])
        over = [a for a in after if not a.cost.within(limit) or (a.answers > 1 and not budget)]
        if not over:
            return

        before = self._paid(people, spending.by_cohort(self.entries), [name, *unconfirmed])
        others = sorted({other.site for other in self.entries} - {self.site})
        alias = f" (counting {listed(others)}: the same rows or name)" if others else ""
        where = f" in cohort {entry.cohort!r}" if entry.cohort else ""
        if len(people):
            where = f" on one person ({sum(after[amount] for amount in over):,} would pay too much)"
        rule = "Its budget is" if budget else "With no budget it may make one release, up to"
        needed = Paid.highest(after).cost
        typed = ",".join(needed.spelled()[: 1 if needed.delta <= FIRST_RELEASE.delta else 2])
        advice = [
            f"It needs a total budget (--budget) of at least {typed}",
            *filter(None, [remedy]),
        ]
        if len(cohorts[name]) > 1 and entry.kind != "recheck":  # A recheck has named its cohort.
            advice.append("If these rows are all new, name their cohort (--cohort)")
        if unconfirmed and column and column.header != NO_COLUMN:
            advice.append(
                "An older fedcredal did not record which column named people, so these are taken "
                f"to be in all its cohorts. But {self._confirming(column.header)}"
            )
        raise BudgetError(
            f"site {self.site!r} has spent {Paid.highest(before).cost}{where}{alias}, and this "
            f"{entry.kind} costs {entry.cost}. {rule} {limit}. Nothing was spent. "
            + ". ".join(advice),
            needed,
        )

    def _paid(
        self,
        people: Keys,
        cohorts: dict[str | None, list[LedgerEntry]],
        shared: Collection[str | None],
    ) -> dict[Paid, int]:
        """How many of the `people` have paid each amount, if all are in the `shared` cohorts.

        With no people, it has the amount that those cohorts add up to.
        """
        base = Paid.total([spending.most_paid(cohorts[name]) for name in shared if name in cohorts])
        others = [entries for name, entries in cohorts.items() if name not in shared]
        amounts = spending.paid_by(people, others, self.people)
        return {Paid.total([base, paid]): count for paid, count in amounts.items()} or {base: 0}

    def _is_unconfirmed(self, cohort: list[LedgerEntry]) -> bool:
        """Whether it has identifiers that may be from another column than today's."""
        confirmed = any(same for _, same in self.person_columns)
        return not confirmed and any(e.is_guessed and len(self.people(e)) for e in cohort)

    def _confirming(self, header: str) -> str:
        return (
            f"if {header!r} holds the same identifiers as all the site's earlier tables, say so: "
            f"fedcredal ledger --site {shlex.quote(self.site)} --same-identifiers "
            f"{shlex.quote(header)}"
        )

    def array(self, owner: int | str, name: str) -> Keys:
        return self.file.arrays(owner, name).get(name, NO_KEYS) if self.file else NO_KEYS

"""A site's record of what it has released, and the budget that limits it.

A Ledger is what the user holds. An Account is one site's view of it during a transaction. Neither
ever sees a row.
"""

import logging
import os
import shlex
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from platformdirs import user_state_path

from fedcredal.data.files import PathLike
from fedcredal.data.names import NO_COLUMN, listed, name_of
from fedcredal.errors import BudgetError, InputError, TableConflictError
from fedcredal.site import ledger_file, spending
from fedcredal.site.admission import site_name
from fedcredal.site.ledger_file import FIRST_RELEASE, Budget, LedgerEntry, LedgerFile
from fedcredal.site.parts import Split
from fedcredal.site.rows import PersonColumn
from fedcredal.site.spending import Paid, Totals
from fedcredal.site.table_keys import NO_KEYS
from fedcredal.study.release import Release
from fedcredal.study.study import Study
from fedcredal.types import Keys

log = logging.getLogger("fedcredal.ledger")


class Ledger:
    """A site's budget. Each release is debited and stored before it can be written or sent.

    Parameters
    ----------
    path : str or Path, optional
        The ledger's file, which the first release starts. By default it is $FEDCREDAL_LEDGER, or
        one in the user's state folder: the one that the commands use.
    budget : float or (float, float), optional
        Epsilon, or (epsilon, delta): the most that any person may have paid, over all cohorts.
        Rows with no identifier may pay it in each cohort. Delta defaults to 1e-5. With no budget,
        each may be in one release, of at most epsilon = 4 and delta = 1e-5.
    allow_non_private : bool
        Whether to answer a study that says `private = false`.
    identity : str, optional
        The `identity` that the file must have. Another ledger, or none, is then refused.
    must_exist : bool
        Refuse a missing file, and never start one.

    Examples
    --------
    >>> import tempfile, fedcredal as fc
    >>> ledger = Ledger(tempfile.mkdtemp() + "/ledger.sqlite", budget=3)
    >>> study, rows = fc.Study(score="absolute", epsilon=1), ([0] * 1000, range(1000))
    >>> first = fc.release(study, *rows, site="north", ledger=ledger)
    >>> fc.release(study, *rows, site="north", ledger=ledger) == first, len(ledger.entries())
    (True, 1)
    """

    def __init__(
        self,
        path: PathLike | None = None,
        budget: Any = None,
        *,
        allow_non_private: bool = False,
        identity: str | None = None,
        must_exist: bool = False,
    ) -> None:
        path = path or os.environ.get("FEDCREDAL_LEDGER")
        default = user_state_path("fedcredal", appauthor=False) / "ledger.sqlite"
        self.path = Path(path or default).expanduser().absolute()
        self.budget = None if budget is None else Budget.of(budget)
        self.allow_non_private = allow_non_private
        self.identity = identity
        self.must_exist = must_exist or identity is not None
        self._entries_seen = 0

    def entries(self, site: str | None = None) -> list[LedgerEntry]:
        """Everything released, oldest first; or what counts against one site's budget."""
        with self.opened(write=False) as file:
            entries = file.entries() if file else []
        return entries if site is None else spending.linked(entries, site_name(site))

    def stored(self, study: Study, site: str, cohort: str | None = None) -> Release | None:
        """The site's latest release for this study, if there is one. No table is needed."""
        entries = (e for e in reversed(self.entries()) if e.study in study.fingerprints)
        return next(
            (e.release for e in entries if e.is_of("release", site_name(site), cohort)), None
        )

    def totals(self, site: str) -> Totals:
        """What a site's people and rows have paid."""
        with self.opened(write=False) as file:
            return Account(file, site_name(site)).totals()

    def person_column(self, site: str) -> PersonColumn | None:
        """The column that last named the site's people, or else its answer that none does."""
        with self.opened(write=False) as file:
            said = file.person_columns([site_name(site)]) if file else []
        named = [column for column, _ in said if column.header != NO_COLUMN]
        return named[-1] if named else said[-1][0] if said else None

    def same_identifiers(self, site: str, header: str) -> None:
        """Record that this column holds the same identifiers as all the site's earlier tables.

        It is for a column that was renamed, or for a ledger from before fedcredal 0.4. If it is not
        true, people who return are taken for new ones, and can pay more than the ledger shows.
        """
        if name_of(header) in ("", NO_COLUMN) or not self.totals(site).people:
            raise InputError(
                f"{header!r} is no header, or site {site!r} has no identified people in {self.path}"
            )
        with self.opened(write=True) as file:
            assert file
            file.add_person_column(site_name(site), PersonColumn(name_of(header)), same=True)

    def start(self) -> bool:
        """Make the file if this ledger has never had one, and say whether it did."""
        if new := not (self.must_exist or self.path.exists()):
            ledger_file.create(self.path)
        with self.opened(write=True):
            return new

    @contextmanager
    def opened(self, *, write: bool) -> Iterator[LedgerFile | None]:
        """A transaction; None for a reader of a ledger that has not been started.

        Once the file has been seen, it must stay the same ledger, and lose no entry.
        """
        unused = not (self.must_exist or self.path.exists())
        if unused and not write:
            yield None
            return
        if unused:
            ledger_file.create(self.path)
            log.warning("Started a new ledger, in which nothing has been spent: %s", self.path)
        with ledger_file.opened(self.path, write=write) as file:
            self._recognise(file)
            yield file
            seen = len(file.entries())
        self._entries_seen = seen

    def _recognise(self, file: LedgerFile) -> None:
        self.identity, self.must_exist = self.identity or file.identity, True
        if file.identity != self.identity or len(file.entries()) < self._entries_seen:
            raise BudgetError(
                f"{self.path} is not the ledger that was in use, or is an older copy of it, so it "
                "does not show all that was spent. Put the right one back. Nothing was released"
            )


@dataclass(frozen=True, eq=False, repr=False)
class Account:
    """One site's entries in a ledger, and what its budget allows. With no `file` it is empty.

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
            self._people[entry.number] = self._array(entry, "people")
        return self._people[entry.number]

    def sketch(self, entry: LedgerEntry) -> Keys:
        """The smallest keys of the rows that an entry used."""
        return self._array(entry, "rows")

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

    def _array(self, entry: LedgerEntry, name: str) -> Keys:
        return self.file.arrays(entry.number, name).get(name, NO_KEYS) if self.file else NO_KEYS

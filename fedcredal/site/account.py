"""One site's table and its entries in the ledger, within one transaction."""

import hmac
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from decimal import Decimal
from functools import cached_property

import numpy as np

from fedcredal.errors import BudgetError, RepeatedRowsError
from fedcredal.inputs.names import listed
from fedcredal.site.budget import FIRST_RELEASE, Budget
from fedcredal.site.digests import Hasher, Keys, shared_rows, sketch
from fedcredal.site.ledger_file import Kind, LedgerEntry, LedgerFile
from fedcredal.site.parts import Part, places
from fedcredal.site.rows import Sample, SiteRows
from fedcredal.site.spending import linked, most_paid, most_uses
from fedcredal.study.study import Study
from fedcredal.types import Bools, Ints


@dataclass(frozen=True)
class Debit:
    """An entry that the budget allows, and that waits for its document."""

    entry: LedgerEntry
    used: Bools | None


@dataclass(frozen=True, eq=False, repr=False)
class Account:
    file: LedgerFile
    budget: Budget | None
    site: str
    cohort: str | None
    study: Study
    rows: SiteRows
    sample: Sample

    @cached_property
    def hasher(self) -> Hasher:
        return Hasher(self.file.secret)

    @cached_property
    def row_keys(self) -> Keys:
        return self.hasher.rows(self.study, self.rows)

    @cached_property
    def content_digest(self) -> str:
        return self.hasher.content(self.row_keys, self.rows.people) if self.file.lasting else ""

    @cached_property
    def table_digest(self) -> str:
        return self.hasher.scores(self.sample) if self.file.lasting else ""

    @cached_property
    def entries(self) -> list[LedgerEntry]:
        """All that count against this site, in every cohort."""
        digests = {self.table_digest, self.content_digest} if self.rows.broken is None else ()
        return linked(self.file.entries(), self.site, digests)

    def own(self, kind: Kind, subjects: Collection[str] | None = None) -> Iterator[LedgerEntry]:
        """The site's entries of a kind in this cohort; only those for `subjects`, if given."""
        for entry in self.entries:
            wanted = subjects is None or entry.study in subjects
            if wanted and entry.is_of(kind, self.site, self.cohort):
                yield entry

    def places(self, order: str | None) -> Ints | None:
        """Each row's place in a secret order: the same on a rerun, and new for each name."""
        if order is None:
            return None
        key = hmac.digest(self.file.secret, f"hold back {order} {self.site}".encode(), "sha256")
        return places(self.study, self.rows, key)

    def scores_digest(self, used: Bools | None) -> str:
        return self.table_digest if used is None else self.hasher.scores(self.sample.take(used))

    def content_of(self, chosen: Bools) -> str:
        return self.hasher.content(self.row_keys[chosen], self.rows.take(chosen).people)

    def overlap(self, entry: LedgerEntry, *, by_identifier: bool = True) -> str | None:
        """In words, what this table shares with the rows that an entry used."""
        # Outputs that a server's weights gave must play no part in a refusal.
        own_outputs = self.rows.broken is None
        if own_outputs and entry.digests & {self.table_digest, self.content_digest}:
            return "the same rows"
        rows, people = self.file.keys(entry)
        if (
            by_identifier
            and len(people)
            and (count := np.count_nonzero(np.isin(self._person_keys, people)))
        ):
            return f"{count:,} of the same people"
        share = own_outputs and shared_rows(rows, sketch(self.row_keys))
        return f"about {max(share, 0.01):.0%} of the same rows" if share else None

    def debit(
        self,
        kind: Kind,
        subject: str,
        cost: tuple[float | None, float | None],
        part: Part,
        used: Bools | None = None,
        held: Bools | None = None,
        of_table: str | None = None,
    ) -> Debit:
        """Refuse unless the site can afford this. `of_table`: the rows are part of that one."""
        epsilon, delta = (None if amount is None else Decimal(str(amount)) for amount in cost)
        entry = LedgerEntry(
            time=datetime.now(UTC).isoformat(timespec="seconds"),
            site=self.site,
            study=subject,
            study_name=self.study.name,
            epsilon=epsilon,
            delta=delta,
            budget=str(self.budget) if self.budget else None,
            rows_digest=self.scores_digest(used),
            table_digest=self.table_digest,
            release_json="",
            kind=kind,
            cohort=self.cohort,
            model=self.study.model,
            ordering=part.order,
            start=part.start,
            stop=part.stop,
            content_digest=of_table or self.content_digest,
            held_digest=None if held is None else self.content_of(held),
        )
        self._check_cohort()
        if entry.cost:
            self._check_budget(entry, entry.cost)
        return Debit(entry, used)

    def record(self, debit: Debit, document: str) -> None:
        if debit.used is None:
            rows, people = self.row_keys, self._person_keys
        else:
            rows, people = self.row_keys[debit.used], self.hasher.people(self.rows.take(debit.used))
        self.file.add(replace(debit.entry, release_json=document), sketch(rows), people)

    @cached_property
    def _person_keys(self) -> Keys:
        return self.hasher.people(self.rows)

    def _check_cohort(self) -> None:
        for entry in self.entries:
            if not entry.is_in(self.cohort) and (shared := self.overlap(entry)):
                other = f"cohort {entry.cohort!r}" if entry.cohort else "its rows with no cohort"
                raise RepeatedRowsError(
                    f"this table is not a new cohort: it has {shared} as site {entry.site!r} "
                    f"released from {other}. Nothing was spent. Leave those out, or use that "
                    "cohort, whose budget then counts"
                )

    def _check_budget(self, entry: LedgerEntry, cost: Budget) -> None:
        earlier = [other for other in self.entries if other.is_in(self.cohort)]
        after, limit = most_paid([*earlier, entry]), self.budget or FIRST_RELEASE
        if after.within(limit) and (self.budget or most_uses([*earlier, entry]) == 1):
            return
        others = sorted({other.site for other in earlier} - {self.site})
        alias = f" (counting releases as {listed(others)}: the same rows or name)" * bool(others)
        where = f" in cohort {self.cohort!r}" * bool(self.cohort)
        rule = "Its budget is" if self.budget else "With no budget it may make one release, up to"
        needed = ",".join(after.spelled()[: 1 + (after.delta > FIRST_RELEASE.delta)])
        raise BudgetError(
            f"site {self.site!r} has spent {most_paid(earlier)}{where}{alias}, and this "
            f"{entry.kind} costs {cost}. {rule} {limit}. Nothing was spent. It needs a total "
            f"budget (--budget) of at least {needed}"
            + ". If these rows are all new, name their cohort (--cohort)"
            * bool(earlier)
        )

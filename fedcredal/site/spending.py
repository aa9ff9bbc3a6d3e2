"""What a ledger's entries add up to. No row plays a part. Proof: docs/proofs/ledger.md."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple, TypeAlias

import numpy as np

from fedcredal.site.ledger_file import Budget, LedgerEntry
from fedcredal.site.table_keys import NO_KEYS, among
from fedcredal.types import Keys

PeopleOf: TypeAlias = Callable[[LedgerEntry], Keys]
"""The identified people of an entry's table, sorted."""


class Paid(NamedTuple):
    """A privacy loss, and the number of answers that it is from."""

    cost: Budget
    answers: int

    @classmethod
    def total(cls, parts: "Sequence[Paid]") -> "Paid":
        return cls(Budget.total(part.cost for part in parts), sum(part.answers for part in parts))

    @classmethod
    def highest(cls, parts: "Iterable[Paid]") -> "Paid":
        amounts = [(Decimal(0), Decimal(0), 0), *((*part.cost, part.answers) for part in parts)]
        epsilon, delta, answers = map(max, zip(*amounts, strict=True))
        return cls(Budget(epsilon, delta), answers)


@dataclass(frozen=True)
class Totals:
    """What was paid at a site.

    `most` is the most that anyone can have paid, and `cohorts` has that for each cohort alone.
    `people` counts the people by what the cohorts that name them add up to. Identifiers cannot
    follow people into the cohorts that are `on_word`, so `most` takes everyone to be in those.
    If it is `by_row`, some rows had no identifier, and each was taken for a person.
    """

    most: Budget
    cohorts: dict[str | None, Budget]
    people: dict[Budget, int]
    on_word: list[str | None]
    by_row: bool

    @property
    def on_operators_word(self) -> Budget:
        """The most that anyone has paid, if no person is in two cohorts unnoticed."""
        costs = [*self.people, *self.cohorts.values()]
        return Paid.highest(Paid(cost, 0) for cost in costs).cost

    @property
    def in_every_cohort(self) -> Budget:
        """What a person who is in every cohort has paid. It does not even rest on identifiers."""
        return Budget.total(self.cohorts.values())

    def lines(self) -> list[str]:
        """The figure that holds, in a sentence, and then what a reader needs to weigh it."""
        proviso = ", unless they have several rows in one cohort" if self.by_row else ""
        lines = [f"Nobody has paid more than {self.most}{proviso}."]
        if self.on_operators_word != self.most:
            lines.append(
                "That adds up the cohorts whose people have no identifiers, or none that the "
                "operator has confirmed. On the operator's word that nobody returned unnoticed, "
                f"it is {self.on_operators_word}."
            )
        if self.in_every_cohort != self.most:
            lines.append(
                "That needs people to keep their identifiers. If they did not, it is at most "
                f"{self.in_every_cohort}."
            )
        return lines


def linked(entries: list[LedgerEntry], site: str, marks: Iterable[str] = ()) -> list[LedgerEntry]:
    """The site's entries, and those of every name under which the same table was used."""
    names, known, found = {site.casefold()}, set(marks), -1
    while True:
        matching = [e for e in entries if e.site.casefold() in names or known & {*e.marks.split()}]
        if len(matching) == found:
            return matching
        found = len(matching)
        names |= {entry.site.casefold() for entry in matching}
        known = known.union(*(entry.marks.split() for entry in matching))


def by_cohort(entries: Iterable[LedgerEntry]) -> dict[str | None, list[LedgerEntry]]:
    """The private entries of each cohort, under its first spelling."""
    cohorts: dict[str, list[LedgerEntry]] = defaultdict(list)
    for entry in entries:
        if entry.cost:
            cohorts[(entry.cohort or "").casefold()].append(entry)
    return {cohort[0].cohort: cohort for cohort in cohorts.values()}


def most_paid(entries: Iterable[LedgerEntry]) -> Paid:
    """The most that one unit can have paid for these entries, whoever it is.

    Parts of one split share a unit only if they share a place. Anything else may share any unit.
    """
    splits: dict[object, list[tuple[LedgerEntry, Paid]]] = defaultdict(list)
    for k, entry in enumerate(entries):
        if entry.cost:
            splits[entry.split or k].append((entry, Paid(entry.cost, 1)))
    return Paid.total(
        [
            Paid.highest(
                Paid.total(
                    [paid for other, paid in parts if other.start <= entry.start < other.stop]
                )
                for entry, _ in parts
            )
            for parts in splits.values()
        ]
    )


def everyone_in(entries: Iterable[LedgerEntry], people_of: PeopleOf) -> Keys:
    """The identified people of all these entries, sorted and without repeats."""
    keys = np.sort(np.concatenate([NO_KEYS, *map(people_of, entries)]))
    return keys[np.append(True, keys[1:] != keys[:-1])] if len(keys) else keys


def paid_by(
    people: Keys, cohorts: Iterable[list[LedgerEntry]], people_of: PeopleOf
) -> dict[Paid, int]:
    """How many of the `people` have paid each amount.

    A person whom any of a cohort's entries names pays the most that one unit of it can have.
    """
    amounts, amount_of = [Paid.total([])], np.zeros(len(people), dtype=np.int64)
    for cohort in cohorts:
        charge = most_paid(cohort)
        cases = 2 * amount_of + among(people, everyone_in(cohort, people_of))
        places, after = dict[Paid, int](), np.zeros(2 * len(amounts), dtype=np.int64)
        for case in np.flatnonzero(np.bincount(cases)).tolist():
            before, is_charged = divmod(case, 2)
            amount = Paid.total([amounts[before], charge] if is_charged else [amounts[before]])
            after[case] = places.setdefault(amount, len(places))
        amounts, amount_of = list(places), after[cases]
    return dict(zip(amounts, np.bincount(amount_of).tolist(), strict=False))

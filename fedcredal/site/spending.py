"""What a ledger's entries add up to. Proof: docs/proofs/ledger.md."""

from collections import defaultdict
from collections.abc import Iterable
from decimal import Decimal

from fedcredal.site.budget import Budget
from fedcredal.site.ledger_file import LedgerEntry


def linked(entries: list[LedgerEntry], site: str, digests: Iterable[str] = ()) -> list[LedgerEntry]:
    """The site's entries, and those of every name under which the same rows were released."""
    names, known, found = {site.casefold()}, set(digests), -1
    while True:
        own = [e for e in entries if e.site.casefold() in names or e.digests & known]
        if len(own) == found:
            return own
        found = len(own)
        names |= {entry.site.casefold() for entry in own}
        known = known.union(*(entry.digests for entry in own))


def most_paid(entries: Iterable[LedgerEntry]) -> Budget:
    """The most that one row of a cohort can have paid."""
    return Budget.total(
        highest(Budget.total(entry.cost for entry in sharing) for sharing in overlaps)
        for overlaps in _overlaps(entries)
    )


def paid_in(entries: Iterable[LedgerEntry], cohort: str | None) -> Budget:
    """`most_paid`, among entries of any cohorts."""
    return most_paid(entry for entry in entries if entry.is_in(cohort))


def most_uses(entries: Iterable[LedgerEntry]) -> int:
    """The most private releases that one row of a cohort can be in."""
    return sum(max(map(len, overlaps)) for overlaps in _overlaps(entries))


def by_cohort(entries: Iterable[LedgerEntry]) -> dict[str | None, Budget]:
    """The most that one row has paid, in each cohort."""
    entries, names = list(entries), dict[str, str | None]()
    for entry in entries:
        names.setdefault((entry.cohort or "").casefold(), entry.cohort)
    return {name: paid_in(entries, name) for name in names.values()}


def highest(costs: Iterable[Budget]) -> Budget:
    epsilons, deltas = zip((Decimal(0), Decimal(0)), *costs, strict=True)
    return Budget(max(epsilons), max(deltas))


def _overlaps(entries: Iterable[LedgerEntry]) -> list[list[list[LedgerEntry]]]:
    """For each order of a table, the sets of entries that share a place in it.

    Entries of different orders may share any row, so their costs add up.
    """
    orders: dict[object, list[LedgerEntry]] = defaultdict(list)
    for k, entry in enumerate(entry for entry in entries if entry.cost):
        orders[(entry.ordering, entry.site, entry.content_digest) if entry.ordering else k].append(
            entry
        )
    return [
        [[other for other in own if other.start <= entry.start < other.stop] for entry in own]
        for own in orders.values()
    ]

"""The one door to a site's rows. Nothing else spends, or draws real noise on them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from decimal import Decimal
from functools import cache
from typing import Any, Generic

from fedcredal.errors import BudgetError, TableConflictError, TooFewRowsError
from fedcredal.privacy.noise import OpenDPNoise
from fedcredal.privacy.sharing import hpke
from fedcredal.site import spending
from fedcredal.site.ledger import Account, Ledger
from fedcredal.site.ledger_file import LedgerEntry, LedgerFile
from fedcredal.site.parts import Selection
from fedcredal.site.question import Cost, D, Question
from fedcredal.site.rows import Sample, SiteRows
from fedcredal.site.table_keys import TableKeys, copied, smallest
from fedcredal.study.study import Study
from fedcredal.types import Bools, Keys


@dataclass(frozen=True)
class Answer(Generic[D]):
    """The result of a question. Only the `document`, which a dry run lacks, may leave the site.

    `size` units paid the `cost`. `stored` means that an earlier document was returned, at no cost.
    `held` marks the rows that were held back, and `unknown` counts the units that were left out
    because they may have been surveyed. The `preview` of a new answer has no noise.
    """

    document: D | None
    size: int
    cost: Cost
    cohort: str | None
    stored: bool = False
    held: Bools | None = None
    unknown: int = 0
    preview: str | None = None

    def notes(self) -> list[str]:
        """Remarks on the answer, for the operator alone."""
        note = (
            f"{self.unknown:,} rows or people are new or have changed since the survey. They are "
            "left out, as they may have been in it"
        )
        return [note] if self.unknown else []


def answer(
    question: Question[D],
    rows: SiteRows,
    ledger: Ledger | None,
    *,
    dry_run: bool = False,
    keep: Callable[[Bools], None] = lambda held: None,
) -> Answer[D]:
    """The stored answer, or a new one, which is paid for on disk before it is returned.

    `keep` is given any held-back rows first, so that nothing is spent if they cannot be written.
    """
    sample, preview = question.sample(rows), cache(lambda: question.preview(rows))
    if question.keepers:
        hpke()  # A dry run must find that it is missing too.

    def attempt(file: LedgerFile | None, *, dry_run: bool) -> Answer[D]:
        account, table = looked_up(file, question.study, question.site, rows)
        placed = question.placed(account, table)
        if entry := placed.stored_in(account.entries):
            return _again(placed, entry, account, table, None if dry_run else keep)
        return _anew(placed, sample, preview, account, table, ledger, None if dry_run else keep)

    if ledger is None:
        return attempt(None, dry_run=dry_run)
    if dry_run or not ledger.path.exists():  # Only what is paid for starts a ledger.
        with ledger.opened(write=False) as file:
            foreseen = attempt(file, dry_run=True)
        if dry_run or not foreseen.size:
            return foreseen
    with ledger.opened(write=True) as file:
        return attempt(file, dry_run=False)


def check_unchanged(question: Question[D], rows: SiteRows, ledger: Ledger) -> None:
    """Refuse rows that are not those from which the question's stored answer was made."""
    with ledger.opened(write=False) as file:
        account, table = looked_up(file, question.study, question.site, rows)
        entry = question.stored_in(account.entries)
        if entry and question.is_changed(entry, account, table):
            raise TableConflictError(
                f"site {question.site!r} has already made this {question.kind}, from other "
                "outputs or labels, and it would not hold for these. Nothing was spent. If the "
                "model has changed, the study needs another `model` or `name`. If the rows are all "
                "new, name their `cohort`"
            )


def looked_up(
    file: LedgerFile | None, study: Study, site: str, rows: SiteRows
) -> tuple[Account, TableKeys]:
    """The site's account in an open ledger, and its table as that ledger's keyed hashes."""

    def spelled() -> Keys:
        return spending.everyone_in((e for e in account.entries if e.keeps_zeros), account.people)

    if not file:  # Nobody has paid, and nothing will be recorded.
        return Account(None, site), TableKeys(b"", study, replace(rows, identifiers=None))
    table = TableKeys(file.secret, study, rows, spelled)
    account = Account(file, site, table.marks)
    return account, table


def check_cohort(account: Account, table: TableKeys, cohort: str | None) -> None:
    """Refuse rows that are copied from another cohort, where no identifier makes them pay twice."""
    for entry in account.entries:
        if not entry.is_in(cohort) and (
            shared := copied(
                table, set(entry.marks.split()), account.sketch(entry), account.people(entry)
            )
        ):
            other = f"cohort {entry.cohort!r}" if entry.cohort else "its rows with no cohort"
            raise TableConflictError(
                f"this table is not a new cohort: it has {shared} as site {entry.site!r} used "
                f"from {other}. Nothing was spent. Leave those rows out. They can answer again "
                "only in their own cohort, or under the identifiers that they had there"
            )


def _again(
    question: Question[D],
    entry: LedgerEntry,
    account: Account,
    table: TableKeys,
    keep: Callable[[Bools], None] | None,
) -> Answer[D]:
    """Return a stored answer. Only the operator may be told that it no longer fits the table."""
    if question.to.from_operator and question.is_changed(entry, account, table):
        raise BudgetError(
            f"site {question.site!r} has already made this {question.kind}, from other rows: "
            "the table has changed. Nothing was spent. Send the stored one "
            "(`fedcredal ledger --export FOLDER`), or if the rows are all new, name their cohort "
            "(--cohort). Asking the same rows again takes a study with another `name`"
        )
    document: Any = question.read(entry)
    if question.to.from_operator and question.to.own_noise and document.sealed:
        raise BudgetError(
            f"site {question.site!r} has already made this {question.kind}, sealed for the "
            "keepers, and cannot add its own noise to it now. Nothing was spent. Leave out "
            "--own-noise to get the sealed one, or do not send it. Asking the same rows again "
            "takes a study with another `name`"
        )
    held = question.held_again(entry, account, table) if question.to.from_operator else None
    if keep and held is not None:
        keep(held)
    cost = document.epsilon, None if entry.delta is None else float(entry.delta)
    return Answer(document, document.rows, cost, entry.cohort, True, held)


def _anew(
    question: Question[D],
    sample: Sample,
    preview: Callable[[], str | None],
    account: Account,
    table: TableKeys,
    ledger: Ledger | None,
    keep: Callable[[Bools], None] | None,
) -> Answer[D]:
    """Make a new answer. With no `keep` it is a dry run."""
    column = table.rows.person_column
    account.check_person_column(column)
    check_cohort(account, table, question.cohort)
    selection, document = question.select(account, table), None
    try:
        cost = question.cost(selection.size)
    except TooFewRowsError as error:
        spared = f" (that is after holding back or surveying some of {table.size:,})"
        if selection.size == table.size:
            raise
        raise TooFewRowsError(f"{error}{spared}") from None
    used = None if selection.used is None else table.rows_of(selection.used)
    held = table.rows_of(selection.held) if selection.held is not None else None
    if ledger and selection.size:
        entry = _entry(question, selection, cost, account, table, ledger)
        account.check_budget(entry, table.named, column, ledger.budget, selection.remedy)
    shown = preview()
    if keep and held is not None:
        keep(held)
    if keep or not selection.size:
        document = question.draw(
            sample.take(used).padded(question.blank, selection.blanks), OpenDPNoise()
        )
    if document and account.file and selection.size:
        keys = table.row_keys if used is None else table.row_keys[used]
        sketch = keys[table.sketch if used is None else smallest(keys)]
        account.file.add(
            replace(entry, release_json=document.to_json()), {"rows": sketch, "people": table.named}
        )
        if column and [column] != [said for said, _ in account.person_columns[-1:]]:
            account.file.add_person_column(question.site, column)
        if selection.drawn and selection.part.split:
            account.file.keep(selection.part.split, selection.drawn.arrays())
    return Answer(
        document, selection.size, cost, question.cohort, False, held, selection.unknown, shown
    )


def _entry(
    question: Question[D],
    selection: Selection,
    cost: Cost,
    account: Account,
    table: TableKeys,
    ledger: Ledger,
) -> LedgerEntry:
    """The ledger's entry for a new answer, whose document is still to be drawn."""
    epsilon, delta = (None if amount is None else Decimal(str(amount)) for amount in cost)
    return LedgerEntry(
        time=datetime.now(UTC).isoformat(timespec="seconds"),
        site=question.site,
        study=question.subject,
        study_name=question.study.name,
        epsilon=epsilon,
        delta=delta,
        budget=str(ledger.budget) if ledger.budget else None,
        release_json="",
        kind=question.kind,
        cohort=question.cohort,
        model=question.study.model,
        **selection.part._asdict(),
        identified=len(table.named) == table.size,
        digest=table.digests[1] if account.file else None,
        marks=" ".join(account.marks),
    )

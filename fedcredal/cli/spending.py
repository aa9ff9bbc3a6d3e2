"""What `release`, `survey` and `recheck` share: each reads a site's table, and spends on it."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from fedcredal.cli import options
from fedcredal.cli.printing import note, progress, say, say_json, say_table, warn
from fedcredal.tables.columns import Columns
from fedcredal.tables.overwriting import check_output

if TYPE_CHECKING:
    from fedcredal.site.answering import Answer
    from fedcredal.site.ledger import Ledger
    from fedcredal.site.question import Question
    from fedcredal.site.rows import SiteRows
    from fedcredal.study.study import Study
    from fedcredal.tables.reading import TableRows

_DRY_RUN = "Dry run: nothing was spent, and there is no file to send."


@dataclass(frozen=True)
class Spending:
    site: str
    ledger: "Ledger"
    cohort: str | None
    model: str | None
    own_noise: bool
    as_json: bool
    new_ledger: bool

    def target(
        self, output: Path | None, kind: str, used: list[Path], *, dry_run: bool
    ) -> Path | None:
        """Where the file goes; None in a dry run."""
        if output is None and not dry_run:
            raise typer.BadParameter(f"say where the {kind} goes, with -o FILE")
        if output:
            check_output(output, kind, [*used, self.ledger.path])
        return None if dry_run else output

    def read(
        self, study: "Study", table: Path, columns: Columns, *, needs_labels: bool = True
    ) -> "TableRows":
        from fedcredal.site.marks import check_model
        from fedcredal.tables.reading import read_rows

        study.task_with(None)  # A table cannot hold a function of the user's own.
        check_model(study, self.model)
        with progress("Reading") as advance:
            rows = read_rows(
                study,
                table,
                columns,
                self.site,
                needs_labels=needs_labels,
                progress=advance,
                remembered=self.ledger.person_column(self.site),
            )
        for text in rows.notes:
            note(text)
        return rows

    def answer(
        self,
        question: "Question[Any]",
        rows: "TableRows",
        target: Path | None,
        held_out: Path | None = None,
    ) -> "tuple[Answer[Any], dict[str, str]]":
        """The answer, which is written to any `target`, and its privacy statement."""
        from fedcredal.site.statement import privacy_statement
        from fedcredal.tables.releasing import answer_table

        question = question.changed(own_noise=self.own_noise)
        result = answer_table(question, rows, self.ledger, target, held_out)
        for text in result.notes():
            note(f"{text}.")
        return result, privacy_statement(question, result, rows.rows.person_column)

    def standing(self) -> dict[str, str]:
        """The ledger before a release, for the officer who signs it off."""
        totals = self.ledger.totals(self.site)
        new = ["The ledger is new."] if self.new_ledger else []
        return {
            "Cohort": self.cohort or "not named",
            "Spent before": " ".join([*totals.lines(), *new]),
            "Budget": str(self.ledger.budget or "one release"),
        }

    def report(
        self,
        study: "Study",
        result: "Answer[Any]",
        statement: dict[str, str],
        target: Path | None,
        more: str = "",
        *,
        read: "SiteRows | None" = None,
        **facts: Any,
    ) -> None:
        """Print the statement, how the ledger stands and what was written, and then `more`.

        Given the rows that were `read`, it also says how they were, and shows any preview.
        """
        from fedcredal.site.preview import read_as

        units = None if read is None else read_as(study, read)
        preview = result.preview and f"{result.preview}. This is NOT private: keep it at the site"
        entries, totals = self.ledger.entries(self.site), self.ledger.totals(self.site)
        total, stored = totals.most, result.stored
        if study.private and any(entry.cost is None for entry in entries):
            warn("this site has also made a release that was not private, which no budget covers")
        if self.as_json:
            facts = {"output": target and str(target), "stored": stored, **facts}
            facts |= {"rows": result.size, "cohort": result.cohort}
            facts |= {"epsilon": result.cost[0], "delta": result.cost[1]}
            facts |= {"site": self.site, "study": study.fingerprint, "statement": statement}
            facts |= {"ledger": str(self.ledger.path), "new_ledger": self.new_ledger}
            facts |= {"read_as": units, "preview": preview} if units else {}
            say_json(facts | {"spent": dict(zip(total._fields, total.spelled(), strict=True))})
            return
        lines = {"Study": f"{study.name or ''} {study.fingerprint[:12]}".strip(), **statement}
        spent = totals.lines() if study.private else []
        lines["Ledger"] = " ".join([f"{self.ledger.path}.", *spent])
        lines |= {key: text for key, text in [("Read as", units), ("Preview", preview)] if text}
        say_table([[f"{heading}:", text] for heading, text in lines.items()], "<<")
        if self.new_ledger and (entries or not target):
            say(
                "\nThis is a NEW ledger. If the site has released anything before, use the ledger "
                "that records it."
            )
        again = " It was made before, and cost nothing more." if stored else ""
        last = f"Wrote {target}, the only file to send.{again}" if target else _DRY_RUN
        say(f"\n{last}{more}")


def _spending(
    site: options.SiteOption,
    budget: options.BudgetOption = None,
    ledger: options.LedgerOption = None,
    cohort: options.CohortOption = None,
    model: options.ModelOption = None,
    own_noise: options.OwnNoiseOption = False,
    as_json: options.JsonOption = False,
) -> Spending:
    import logging

    from fedcredal.site.admission import site_name
    from fedcredal.site.ledger import Ledger, log

    log.addHandler(logging.NullHandler())  # The report says so if the ledger is new.
    book = Ledger(ledger, budget)
    return Spending(
        site_name(site), book, cohort, model, own_noise, as_json, not book.path.exists()
    )


spends = options.expanding("spending", _spending)

"""`release`, `survey` and `refine`, and what the commands that read a site's table share."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fedcredal.cli import options
from fedcredal.cli.overwriting import check_not_used, check_output, check_study_output, signed
from fedcredal.cli.printing import note, progress, say, say_json, say_table, warn
from fedcredal.data.files import write_text
from fedcredal.data.names import Columns

if TYPE_CHECKING:
    from fedcredal.site.answering import Answer
    from fedcredal.site.ledger import Ledger
    from fedcredal.site.question import Question
    from fedcredal.site.rows import SiteRows
    from fedcredal.site.study_table import TableRows
    from fedcredal.study.study import Study

_DRY_RUN = "Dry run: nothing was spent, and there is no file to send."


@dataclass(frozen=True)
class Spending:
    """The options of a command that spends from a site's ledger, and the steps that it takes."""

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
        """The site's rows of a table. Any notes on how they were read are printed."""
        from fedcredal.site.roles import check_model
        from fedcredal.site.study_table import read_rows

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
        from fedcredal.present.statement import privacy_statement
        from fedcredal.site.from_files import answer_table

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
            facts = {
                "output": target and str(target),
                "stored": stored,
                **facts,
                "rows": result.size,
                "cohort": result.cohort,
                "epsilon": result.cost[0],
                "delta": result.cost[1],
                "site": self.site,
                "study": study.fingerprint,
                "statement": statement,
                "ledger": str(self.ledger.path),
                "new_ledger": self.new_ledger,
                **({"read_as": units, "preview": preview} if units else {}),
                "spent": dict(zip(total._fields, total.spelled(), strict=True)),
            }
            say_json(facts)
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
    site: Annotated[
        str, typer.Option(help="This site's name. Picks its rows, if there is a site column.")
    ],
    budget: Annotated[
        str | None,
        typer.Option(
            metavar="EPSILON[,DELTA]",
            help="The most that a person may pay in all. Default: one release, up to 4,1e-5.",
        ),
    ] = None,
    ledger: options.LedgerOption = None,
    cohort: options.CohortOption = None,
    model: options.ModelOption = None,
    own_noise: Annotated[
        bool,
        typer.Option(
            "--own-noise", help="In a pool: trust none of the keepers, and add noise here."
        ),
    ] = False,
    as_json: options.JsonOption = False,
) -> Spending:
    from fedcredal.site.admission import site_name
    from fedcredal.site.ledger import Ledger, log

    log.addHandler(logging.NullHandler())  # The report says so if the ledger is new.
    book = Ledger(ledger, budget)
    return Spending(
        site_name(site), book, cohort, model, own_noise, as_json, not book.path.exists()
    )


spends = options.expanding("spending", _spending)


@options.reads_a_table
@spends
def release(
    study: options.StudyArgument,
    table: options.TableArgument,
    spending: Spending,
    columns: Columns,
    output: options.SentOption = None,
    hold_back: Annotated[
        float | None,
        typer.Option(metavar="SHARE", help="Keep this share out, to audit or recheck."),
    ] = None,
    held_out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Where the held-back rows go. Keep it local."),
    ] = None,
    dry_run: options.DryRunOption = False,
    page: Annotated[
        Path | None,
        typer.Option(
            "--statement", metavar="FILE", help="With --dry-run: write it as a page to sign."
        ),
    ] = None,
    allow_non_private: options.NonPrivateOption = False,
) -> None:
    """Make a site's private release, debit its ledger, and print a privacy statement.

    TABLE is a CSV, TSV, Parquet or Excel file, with a `label` column and the outputs of a
    model that was not trained on these rows. A site answers each STUDY once: running this again
    gives the same release, at no cost.
    """
    if (hold_back is None) != (held_out is None):
        raise typer.BadParameter("--hold-back SHARE and --held-out FILE go together")
    if page and not dry_run:
        raise typer.BadParameter(
            "is signed before the release: give --dry-run", param_hint="--statement"
        )
    from fedcredal.present.statement import coverage_statement, statement_page
    from fedcredal.site.releasing import ReleaseQuestion, cautions, check_private
    from fedcredal.study.study import Study

    settings, site = Study.load(study), spending.site
    check_private(settings, allow_non_private)
    target = spending.target(output, "release", [study, table], dry_run=dry_run)
    used = [study, table, spending.ledger.path, *filter(None, [output])]
    if held_out:
        check_not_used(held_out, used)
    if page:
        check_output(page, "statement", used)
    question = ReleaseQuestion(study=settings).at(site, spending.cohort, hold_back=hold_back)
    rows = spending.read(settings, table, columns)
    answer, statement = spending.answer(question, rows, target, held_out)
    for caution in () if answer.stored else cautions(settings, site, answer.size):
        warn(caution)
    if remark := settings.task.remark(rows.rows.labels):
        warn(remark)
    if held_out and answer.held is None and not held_out.exists():
        warn("an older fedcredal made this release, and kept no record of the rows it held back")
    statement[settings.task.words.heading] = coverage_statement(settings, site)
    held = 0 if answer.held is None else int(answer.held.sum())
    more = f"\nHeld back {held:,} rows. They stay at this site." if target and held else ""
    if page:
        write_text(page, statement_page(settings, site, statement | spending.standing()))
        more += f"\nWrote the statement to {page}."
    spending.report(settings, answer, statement, target, more, read=rows.rows, held_back_rows=held)


@options.reads_a_table
@spends
def survey(
    study: options.StudyArgument,
    table: options.TableArgument,
    spending: Spending,
    columns: Columns,
    output: options.SentOption = None,
    dry_run: options.DryRunOption = False,
    allow_non_private: options.NonPrivateOption = False,
) -> None:
    """Describe a site's residuals in private, for `refine`.

    About 30% of the rows are picked in secret. The ledger keeps them out of the `release` that
    follows, so both cost one epsilon in all. Give both commands the same TABLE.
    """
    from fedcredal.site.releasing import check_private
    from fedcredal.site.surveying import SurveyQuestion
    from fedcredal.study.study import Study

    settings = Study.load(study)
    question = SurveyQuestion(study=settings).at(spending.site, spending.cohort)
    check_private(settings, allow_non_private)
    target = spending.target(output, "survey", [study, table], dry_run=dry_run)
    rows = spending.read(settings, table, columns)
    answer, statement = spending.answer(question, rows, target)
    if answer.size:
        statement["Rows"] = f"{answer.size:,} of {rows.rows.size:,}, which will never calibrate"
    spending.report(settings, answer, statement, target, read=rows.rows)


@options.reads_a_table
def refine(
    study: options.StudyArgument,
    output: Annotated[Path, typer.Option("--output", "-o", help="The study with its shape.")],
    columns: Columns,
    surveys: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[SURVEY]...", help="One a site and any tallies, or a folder."),
    ] = None,
    public: Annotated[
        Path | None,
        typer.Option(
            metavar="TABLE",
            help="In place of surveys: rows that may be PUBLISHED, and that no site calibrates on.",
        ),
    ] = None,
    force: options.ForceOption = False,
) -> None:
    """Learn the intervals' shape, and write the study that the sites then release for."""
    if bool(surveys) == bool(public):
        raise typer.BadParameter("give the sites' surveys, or else --public TABLE")
    from fedcredal.cli.received import received
    from fedcredal.server import refining
    from fedcredal.site.study_table import read_rows
    from fedcredal.study.study import Study

    used = [study, *(surveys or ()), *filter(None, [public])]
    check_study_output(output, "refine", used, force=force)
    settings = Study.load(study)
    if public:
        read = read_rows(refining.for_public_rows(settings), public, columns, private=False)
        refinement = refining.from_public_rows(settings, read.rows, read.by.get("site"))
    else:
        with received(surveys or (), "survey", expected=settings.roster.sites) as given:
            refinement = refining.from_surveys(settings, given)
    write_text(output, signed(refinement.study.to_toml(), "refine"))
    say(f"{refinement.summary()}\nWrote {output}. Send it to every site, to release for.")

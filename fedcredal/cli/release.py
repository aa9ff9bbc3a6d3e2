"""`fedcredal release`."""

from pathlib import Path
from typing import Annotated

import typer

from fedcredal.cli import options
from fedcredal.cli.printing import warn
from fedcredal.cli.spending import Spending, spends
from fedcredal.files import write_text
from fedcredal.tables.columns import Columns
from fedcredal.tables.overwriting import check_not_used, check_output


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
    from fedcredal.site.releasing import ReleaseQuestion, cautions, check_private
    from fedcredal.site.statement import coverage_statement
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
        from fedcredal.pages.statement_page import statement_page

        write_text(page, statement_page(settings, site, statement | spending.standing()))
        more += f"\nWrote the statement to {page}."
    spending.report(settings, answer, statement, target, more, read=rows.rows, held_back_rows=held)

"""`fedcredal survey` and `fedcredal refine`."""

from pathlib import Path
from typing import Annotated

import typer

from fedcredal.cli import options
from fedcredal.cli.printing import say
from fedcredal.cli.spending import Spending, spends
from fedcredal.files import write_text
from fedcredal.tables.columns import Columns
from fedcredal.tables.overwriting import check_output, check_own_study, signed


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
    from fedcredal.shaping.surveying import SurveyQuestion
    from fedcredal.site.releasing import check_private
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
    from fedcredal.shaping import refining
    from fedcredal.study.study import Study
    from fedcredal.tables.reading import read_rows

    check_output(output, "study", [study, *(surveys or ()), *filter(None, [public])])
    if not force:
        check_own_study(output, "refine")
    settings = Study.load(study)
    if public:
        read = read_rows(refining.for_public_rows(settings), public, columns, private=False)
        refinement = refining.from_public_rows(settings, read.rows, read.by.get("site"))
    else:
        with received(surveys or (), "survey", expected=settings.roster.sites) as given:
            refinement = refining.from_surveys(settings, given)
    write_text(output, signed(refinement.study.to_toml(), "refine"))
    say(f"{refinement.summary()}\nWrote {output}. Send it to every site, to release for.")

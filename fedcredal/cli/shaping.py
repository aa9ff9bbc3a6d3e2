"""`fedcredal survey` and `fedcredal refine`."""

from pathlib import Path
from typing import Annotated

import typer

from fedcredal.cli import options
from fedcredal.cli.printing import say
from fedcredal.cli.spending import Spending, spends
from fedcredal.tables.columns import Columns
from fedcredal.tables.overwriting import check_output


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
    from fedcredal.shaping.surveying import CONTENT, answer_survey, check_surveyable
    from fedcredal.site.releasing import check_private
    from fedcredal.site.statement import privacy_statement
    from fedcredal.study.study import Study
    from fedcredal.tables.releasing import paid_and_written

    settings = Study.load(study)
    check_surveyable(settings)
    check_private(settings, allow_non_private)
    target = spending.target(output, "survey", [study, table], dry_run=dry_run)
    rows = spending.read(settings, table, columns).rows
    made, stored = paid_and_written(
        target,
        lambda: answer_survey(
            settings, rows, spending.site, spending.ledger, spending.cohort, dry_run=dry_run
        ),
        lambda answer: answer[0],
    )
    statement = {"Leaves the site": f"the name {spending.site!r} alone: it has no rows to spare"}
    if made.rows:
        statement = privacy_statement(
            settings, spending.site, made.rows, (made.epsilon, 0.0), CONTENT
        )
        statement["Rows"] = f"{made.rows:,} of {rows.size:,}, which will never calibrate"
    facts = {"rows": made.rows, "epsilon": made.epsilon}
    spending.report(settings, statement, target, facts, stored=stored)


@options.reads_a_table
def refine(
    study: options.StudyArgument,
    output: Annotated[Path, typer.Option("--output", "-o", help="The study with its shape.")],
    columns: Columns,
    surveys: Annotated[
        list[Path] | None, typer.Argument(metavar="[SURVEY]...", help="One a site.")
    ] = None,
    public: Annotated[
        Path | None,
        typer.Option(
            metavar="TABLE",
            help="In place of surveys: rows that may be PUBLISHED, and that no site calibrates on.",
        ),
    ] = None,
) -> None:
    """Learn the intervals' shape, and write the study that the sites then release for."""
    if bool(surveys) == bool(public):
        raise typer.BadParameter("give the sites' surveys, or else --public TABLE")
    from fedcredal.shaping import refining
    from fedcredal.shaping.surveying import Survey
    from fedcredal.study.study import Study
    from fedcredal.tables.reading import read_rows

    check_output(output, "study", [study, *(surveys or ()), *filter(None, [public])])
    settings = Study.load(study)
    if public:
        read = read_rows(refining.for_public_rows(settings), public, columns, private=False)
        refinement = refining.from_public_rows(settings, read.rows, read.by.get("site"))
    else:
        refinement = refining.from_surveys(settings, [Survey.load(path) for path in surveys or ()])
    refinement.study.save(output)
    say(f"{refinement.summary()}\nWrote {output}. Send it to every site, to release for.")

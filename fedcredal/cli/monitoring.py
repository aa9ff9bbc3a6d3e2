"""`fedcredal recheck`, `fedcredal monitor` and `fedcredal report`."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fedcredal.cli import options
from fedcredal.cli.answering import Spending, spends
from fedcredal.cli.overwriting import check_output
from fedcredal.cli.printing import LOW_COVERAGE, UNCLEAR, note, say, say_json, say_passages
from fedcredal.data.names import NO_COLUMN, Columns

if TYPE_CHECKING:
    from fedcredal.assess.monitor import Monitoring
    from fedcredal.study.study import Study

EpsilonOption = Annotated[float, typer.Option(help="What the rechecked rows pay.")]
NoLabelsOption = Annotated[
    bool, typer.Option("--no-labels", help="Count only the rows that an alert flags.")
]


@options.reads_a_table
@spends
def recheck(
    predictor: options.PredictorArgument,
    table: options.TableArgument,
    epsilon: EpsilonOption,
    spending: Spending,
    columns: Columns,
    output: options.SentOption = None,
    dry_run: options.DryRunOption = False,
    no_labels: NoLabelsOption = False,
) -> None:
    """Count a predictor's misses on new rows in private, for `monitor`.

    TABLE holds a new cohort, which --cohort names, or the rows that `release` held back. An
    alert's table needs no labels. --dry-run says what fall could be seen, and how soon.
    """
    from fedcredal.assess.rechecking import RecheckQuestion
    from fedcredal.cli.received import predictor_in

    rule = predictor_in(predictor)
    question = RecheckQuestion.of(rule, epsilon, not no_labels)
    question = question.at(spending.site, spending.cohort, own_noise=spending.own_noise)
    target = spending.target(output, "recheck", [predictor, table], dry_run=dry_run)
    if no_labels:
        columns = replace(columns, label=NO_COLUMN)
    rows = spending.read(rule.study, table, columns, needs_labels=False)
    if question.labelled and rows.rows.labels is None:
        question = question.model_copy(update={"labelled": False})
        note(
            f"{table} has no labels, so only the share flagged is counted. If they are in another "
            "column, give --column label=HEADER."
        )
    answer, statement = spending.answer(question, rows, target)
    more, facts = "", dict[str, Any](labelled=question.labelled)
    if dry_run and (foresight := question.foresight(answer.size)):
        facts["foresight"] = foresight.in_words(labelled=question.labelled)
        facts["falls_seen"] = foresight.falls() if question.labelled else None
        more = f"\n{facts['foresight']}"
        if rule.member_of(question.site).pooled:
            more += " That takes the pool's cohorts to be in proportion to its releases."
    spending.report(rule.study, answer, statement, target, more, **facts)


def monitor(
    predictor: options.PredictorArgument,
    rechecks: Annotated[
        list[Path],
        typer.Argument(
            metavar="RECHECK...", help="One a site and cohort and any tallies, or a folder."
        ),
    ],
    as_json: options.JsonOption = False,
) -> None:
    """Give each member's coverage from all the rechecks so far. It needs only public files.

    The exit code is 5 if a member is significantly short of its target, and else 6 if one is
    changed or unclear: its share flagged has moved, or twice its miss rate cannot be ruled out.
    """
    from fedcredal.assess import monitor as verdicts
    from fedcredal.cli.received import received
    from fedcredal.server.predictor import Predictor

    rule = Predictor.load(predictor)
    with received(rechecks, "recheck", expected=rule.sites) as given:
        show(verdicts.monitor(rule, given), rule.study, as_json=as_json)


def report(
    predictor: options.PredictorArgument,
    output: Annotated[Path, typer.Option("--output", "-o", help="The page (HTML).")],
    rechecks: Annotated[list[Path] | None, typer.Argument(metavar="[RECHECK]...")] = None,
) -> None:
    """Write one page that explains a predictor. It is made from public files only."""
    from fedcredal.cli.received import received
    from fedcredal.present import report as predictor_page
    from fedcredal.server.predictor import Predictor

    check_output(output, "report", [predictor, *(rechecks or ())])
    rule = Predictor.load(predictor)
    with received(rechecks or (), "recheck", expected=rule.sites if rechecks else ()) as given:
        predictor_page.report(rule, given, output)
    say(f"Wrote {output}.")


def show(result: "Monitoring", study: "Study", *, as_json: bool) -> None:
    """Print the verdicts, and exit with their code."""
    from fedcredal.assess import monitor as standing

    if as_json:
        facts = asdict(replace(result, study=None))
        del facts["study"]
        say_json({"short": result.short, **facts})
    else:
        key = "In brackets are 95% intervals, which allow for the noise."
        say_passages(
            [standing.table(study, result.verdicts), key, *standing.paragraphs(result, study)]
        )
    if result.short or result.changed or result.unclear:
        raise typer.Exit(LOW_COVERAGE if result.short else UNCLEAR)

"""`fedcredal predict`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from fedcredal.cli import options
from fedcredal.cli.printing import note, progress, say, warn, warn_if_simulated
from fedcredal.files import replacing
from fedcredal.tables.columns import Columns
from fedcredal.tables.overwriting import check_output, check_own_predictions


@options.reads_a_table
def predict(
    predictor: options.PredictorArgument,
    table: options.TableArgument,
    columns: Columns,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", help=".csv, .tsv, .parquet or .xlsx. Default: CSV on standard output."
        ),
    ] = None,
    alpha: options.AlphaOption = None,
    site: Annotated[
        str | None, typer.Option(help="Use this site's own, tighter rule, valid there only.")
    ] = None,
    contours: Annotated[
        bool, typer.Option("--contours", help="Add each class's plausibility.")
    ] = False,
    at: Annotated[
        list[float] | None,
        typer.Option(metavar="LABEL", help="For regression, add the contour here. Repeatable."),
    ] = None,
    uncertainty: Annotated[
        bool,
        typer.Option(
            "--uncertainty", help="Add five measures of uncertainty, such as credibility."
        ),
    ] = False,
    prefix: Annotated[str, typer.Option(help="Start the new columns' names with this.")] = "",
    model: options.ModelOption = None,
    force: options.ForceOption = False,
) -> None:
    """Add each row's prediction set or interval to a table, and keep its other columns.

    TABLE is a CSV, TSV, Parquet or Excel file of model outputs.
    PREDICTOR is the file that `aggregate` wrote.
    """
    from fedcredal.server.predictor import Predictor
    from fedcredal.site.marks import check_model
    from fedcredal.study.wording import promised
    from fedcredal.tables.flag_counts import FlagCounts
    from fedcredal.tables.predictions import Predictions
    from fedcredal.tables.study_table import StudyTable
    from fedcredal.tables.writing import separator_of, write_delimited, write_table

    output = None if output == Path("-") else output
    if output:
        check_output(output, "table", [predictor, table])
    rule = Predictor.load(predictor)
    warn_if_simulated(rule.simulated)
    rule.study.task_with(None)  # A table cannot hold a function of the user's own.
    check_model(rule.study, model)
    source = StudyTable(rule.study, table, columns, labelled=False)
    counts = FlagCounts(rule.study) if rule.study.is_alert else None
    wanted = Predictions(rule, alpha, site, contours, tuple(at or ()), uncertainty, prefix, counts)
    header = wanted.header(source)
    if output and not force:
        check_own_predictions(output, source.table.header)
    with progress("Predicting", wanted=bool(output) or not sys.stdout.isatty()) as advance:
        batches = wanted.batches(source, separator_of(output) if output else ",", advance)
        if output is None:
            write_delimited(sys.stdout.buffer, header, batches)
        else:
            with replacing(output) as draft:
                write_table(draft, header, batches)
    if counts:
        if alpha is None:
            note(f"the promised {rule.study.task.words.measure} is {promised(rule.study)}")
        for line in counts.lines():
            note(line)
        note("the positive predictive value needs the outcomes: `audit` measures it")
    if rule.study.roster.pools and site is None:
        warn("pooled sites are covered by their rows together: single sites are NOT covered")


def export(
    predictor: options.PredictorArgument,
    table: Annotated[str, typer.Option(metavar="NAME", help="The table or view of outputs.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Default: standard output.")
    ] = None,
    schema: Annotated[str | None, typer.Option(metavar="NAME", help="The table's schema.")] = None,
    column: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=HEADER",
            help="Find a class, an output or the group under another name. Repeatable.",
        ),
    ] = None,
    only: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The one of two classes, or bounds, that the table has."),
    ] = None,
    alpha: options.AlphaOption = None,
    site: Annotated[
        str | None, typer.Option(help="Use this site's own, tighter rule, valid there only.")
    ] = None,
    prefix: Annotated[str, typer.Option(help="Start the new columns' names with this.")] = "",
) -> None:
    """Write the rule as one SQL query, which adds the columns that `predict` would.

    PREDICTOR is the file that `aggregate` wrote.
    """
    from fedcredal.files import write_text
    from fedcredal.pages.sql import Query
    from fedcredal.server.predictor import Predictor

    if output:
        check_output(output, "query", [predictor])
    rule = Predictor.load(predictor)
    warn_if_simulated(rule.simulated)
    names = [table] if schema is None else [schema, table]
    headers = options.pairs(column, "--column", "NAME=HEADER")
    text = Query(rule, names, headers, only, alpha, site, prefix).text()
    if output is None:
        sys.stdout.write(text)
    else:
        write_text(output, text)
        say(f"Wrote {output}.")

"""`aggregate`, `predict`, `export` and `audit`: making the shared rule, and using it."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from fedcredal.cli import options
from fedcredal.cli.overwriting import check_output, check_own_predictions
from fedcredal.cli.printing import (
    LOW_COVERAGE,
    UNCLEAR,
    note,
    progress,
    say,
    say_json,
    say_passages,
    warn,
)
from fedcredal.data.files import replacing, write_text
from fedcredal.data.names import Columns, listed


def aggregate(
    study: options.StudyArgument,
    releases: Annotated[
        list[Path],
        typer.Argument(metavar="RELEASE...", help="One a site and any tallies, or a folder."),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The predictor.")] = Path(
        "predictor.json"
    ),
    without: Annotated[
        list[str] | None,
        typer.Option(metavar="SITE", help="Go on without this expected site. Repeatable."),
    ] = None,
    as_json: options.JsonOption = False,
) -> None:
    """Combine the sites' releases into one predictor, which anyone may be given.

    Give the STUDY file, and one RELEASE for each site that it expects. If any are sealed,
    give each keeper's tally too.
    """
    from fedcredal.cli.received import received
    from fedcredal.server import aggregation
    from fedcredal.study.study import Study

    check_output(output, "predictor", [study, *releases])
    settings = Study.load(study)
    with received(releases, "release") as given:
        predictor = aggregation.aggregate(settings, given, without=without or ())
    predictor.save(output)
    if not as_json:
        say(f"{predictor.summary()}\nWrote {output}.")
        return
    say_json(
        {
            "output": str(output),
            "study": settings.fingerprint,
            "guarantee": settings.guarantee,
            "sites": predictor.sites,
            "pools": {name: m.sites for name, m in predictor.members.items() if m.pooled},
            "missing": predictor.missing,
            "binding_site": predictor.binding_site,
            "bounds": [bound.model_dump() for bound in predictor.bounds],
            "performance": [
                {"pool": name, "group": group, **vars(figures)}
                for name, member in predictor.members.items()
                if member.pooled and settings.is_alert
                for group, figures in predictor.performance(name).items()
            ],
            "summary": predictor.summary(),
        }
    )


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
    site: options.OwnRuleOption = None,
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
    prefix: options.PrefixOption = "",
    model: options.ModelOption = None,
    force: options.ForceOption = False,
) -> None:
    """Add each row's prediction set or interval to a table, and keep its other columns.

    TABLE is a CSV, TSV, Parquet or Excel file of model outputs.
    PREDICTOR is the file that `aggregate` wrote.
    """
    from fedcredal.cli.received import predictor_in
    from fedcredal.data.writing import separator_of, write_delimited, write_table
    from fedcredal.present.predictions import FlagCounts, Predictions
    from fedcredal.site.roles import check_model
    from fedcredal.site.study_table import StudyTable
    from fedcredal.study.wording import promised

    output = None if output == Path("-") else output
    if output:
        check_output(output, "table", [predictor, table])
    rule = predictor_in(predictor)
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
    site: options.OwnRuleOption = None,
    prefix: options.PrefixOption = "",
) -> None:
    """Write the rule as one SQL query, which adds the columns that `predict` would.

    PREDICTOR is the file that `aggregate` wrote.
    """
    from fedcredal.cli.received import predictor_in
    from fedcredal.present.sql import Query

    if output:
        check_output(output, "query", [predictor])
    rule = predictor_in(predictor)
    names = [table] if schema is None else [schema, table]
    headers = options.pairs(column, "--column", "NAME=HEADER")
    query = Query(rule, names, headers, only, alpha, site, prefix)
    text = query.text()
    if output is None:
        sys.stdout.write(text)
    else:
        write_text(output, text)
        say(f"Wrote {output}. It reads the outputs from {listed(query.columns)}.")


@options.reads_a_table
def audit(
    predictor: options.PredictorArgument,
    table: options.TableArgument,
    columns: Columns,
    by: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Also give figures for each value. Repeatable."),
    ] = None,
    alpha: options.AlphaOption = None,
    site: Annotated[
        str | None, typer.Option(help="Audit this site's own rule, on that site's rows.")
    ] = None,
    outside: Annotated[
        bool, typer.Option("--outside", help="The rows are of a site that never took part.")
    ] = False,
    ledger: options.LedgerOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Measure coverage on labelled rows. The result is not private: keep it at the site.

    TABLE is a CSV, TSV, Parquet or Excel file of rows that were used neither for training nor
    for the release. The exit code is 5 if coverage is significantly low where it was promised.
    An alert gets its sensitivity, share flagged and positive predictive value. With --outside, the
    exit code is 0 if the target is shown to be met, 5 if it is missed, and 6 if that is unclear.
    """
    from fedcredal.assess.audit import audit_rows, audited
    from fedcredal.assess.findings import NOTICE, passages
    from fedcredal.cli.received import predictor_in
    from fedcredal.site.ledger import Ledger
    from fedcredal.site.study_table import read_rows

    rule = predictor_in(predictor)
    rule.study.task_with(None)  # A table cannot hold a function of the user's own.
    study, only = audited(rule, site)
    groups = [name for name in by or () if name not in ("site", columns.site)]
    remembered = Ledger(ledger).person_column(site) if site and study.unit == "person" else None
    with progress("Reading") as advance:
        found = read_rows(
            study,
            table,
            columns,
            only,
            by=groups,
            private=False,
            progress=advance,
            remembered=remembered,
        )
    for text in found.notes:
        note(text)
    result = audit_rows(rule, found.rows, found.by, alpha, site, Ledger(ledger), outside=outside)
    if as_json:
        state = {"failed": result.failed, "unclear": result.unclear}
        say_json({"notice": NOTICE, **state, **asdict(result)})
    else:
        say_passages([NOTICE, *passages(result, rule.study)])
    for text in result.notes:
        warn(text)
    if result.failed or result.unclear:
        raise typer.Exit(LOW_COVERAGE if result.failed else UNCLEAR)

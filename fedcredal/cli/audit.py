"""`fedcredal audit`."""

from dataclasses import asdict
from typing import Annotated

import typer

from fedcredal.cli import options
from fedcredal.cli.exits import LOW_COVERAGE, UNCLEAR
from fedcredal.cli.printing import (
    note,
    progress,
    say_json,
    say_passages,
    warn,
    warn_if_simulated,
)
from fedcredal.tables.columns import Columns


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
    from fedcredal.auditing.audit import audit_rows, audited
    from fedcredal.auditing.in_words import passages
    from fedcredal.auditing.results import NOTICE
    from fedcredal.server.predictor import Predictor
    from fedcredal.site.ledger import Ledger
    from fedcredal.tables.reading import read_rows

    rule = Predictor.load(predictor)
    warn_if_simulated(rule.simulated)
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
    if result.failed:
        raise typer.Exit(LOW_COVERAGE)
    if result.unclear:
        raise typer.Exit(UNCLEAR)

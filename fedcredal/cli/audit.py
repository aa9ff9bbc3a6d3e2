"""`fedcredal audit`."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from fedcredal.cli import options
from fedcredal.cli.exits import LOW_COVERAGE
from fedcredal.cli.printing import (
    progress,
    say,
    say_json,
    say_table,
    shown,
    warn,
    warn_if_simulated,
)

if TYPE_CHECKING:
    from fedcredal.federation.auditing import Audit, Figure


def audit(
    predictor: options.PredictorArgument,
    table: options.TableArgument,
    by: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Also give figures for each value. Repeatable."),
    ] = None,
    alpha: options.AlphaOption = None,
    site: Annotated[
        str | None, typer.Option(help="Audit this site's own rule, on that site's rows.")
    ] = None,
    ledger: options.LedgerOption = None,
    as_json: options.JsonOption = False,
    column: options.ColumnOption = None,
    encoding: options.EncodingOption = "utf-8",
    sheet: options.SheetOption = None,
) -> None:
    """Measure coverage on labelled rows. The result is not private: keep it at the site.

    TABLE is a CSV, TSV, Parquet or Excel file of rows that were used neither for training nor
    for the release. The exit code is 5 if coverage is significantly low where it was promised.
    """
    from fedcredal.federation import auditing
    from fedcredal.federation.ledger import Ledger
    from fedcredal.federation.loading import load_predictor
    from fedcredal.federation.tabular import read_rows

    rule, columns = load_predictor(predictor), options.columns_of(column, encoding, sheet)
    warn_if_simulated(rule.simulated)
    groups = [columns.site if name == "site" else name for name in by or ()]
    with progress("Reading") as advance:
        rows = read_rows(rule.study, table, columns, site, groups=groups, progress=advance)
    named = {} if rows.site is None else {"site": rows.site}
    named |= {name: cells for name, cells in rows.groups.items() if name != columns.site}
    result = auditing.audit(
        rule,
        rows.outputs,
        rows.labels,
        person=rows.person,
        by=named,
        alpha=alpha,
        site=site,
        ledger=Ledger(ledger),
    )
    if as_json:
        say_json({"notice": auditing.NOTICE, "failed": result.failed, **asdict(result)})
    else:
        say(f"{auditing.NOTICE}\n")
        _show(result, people=rule.study.unit == "person")
    for note in result.notes:
        warn(note)
    if result.failed:
        raise typer.Exit(LOW_COVERAGE)


def _show(result: "Audit", *, people: bool) -> None:
    figures = (result.overall, *result.groups)
    header = ["", "rows", "coverage", "95% interval", "mean size", ""]
    say_table([header, *map(_line, figures)], "<>>>><")
    target = f"{100 * result.target:g}%"
    say()
    if people:
        say("Each person counts once, however many rows they have.")
    say(f"Descriptive: the study does not promise {target} there, so a lower figure is no fault.")
    if result.failed:
        say(
            f"LOW: coverage is significantly below {target}. Are the model and population the same?"
        )
    elif result.overall.low:
        say(f"LOW: coverage is significantly below {target} here, where it was not promised.")
    else:
        say(f"Coverage is not significantly below {target}, allowing for calibration variance.")


def _line(figure: "Figure") -> list[str]:
    return [
        "overall" if figure.by is None else f"{figure.by} = {figure.group or '(blank)':.60}",
        f"{figure.rows:,}",
        f"{figure.coverage:.1%}",
        "{:.1%} to {:.1%}".format(*figure.interval),
        shown(figure.mean_size, ".4g"),
        "LOW, " * figure.low + ("promised" if figure.promised else "descriptive"),
    ]

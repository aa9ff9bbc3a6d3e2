"""`fedcredal audit`."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from fedcredal.cli import options
from fedcredal.cli.exits import LOW_COVERAGE, UNCLEAR
from fedcredal.cli.printing import (
    note,
    progress,
    say,
    say_json,
    say_table,
    shown,
    warn,
    warn_if_simulated,
)
from fedcredal.tables.columns import Columns

if TYPE_CHECKING:
    from fedcredal.auditing.results import Audit, Figure, Finding
    from fedcredal.study.study import Study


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
    from fedcredal.auditing.results import NOTICE
    from fedcredal.server.predictor import Predictor
    from fedcredal.site.ledger import Ledger
    from fedcredal.tables.reading import read_rows

    rule = Predictor.load(predictor)
    warn_if_simulated(rule.simulated)
    rule.study.task_with(None)  # A table cannot hold a function of the user's own.
    study, only = audited(rule, site, outside=outside)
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
        say(f"{NOTICE}\n")
        _show(result, rule.study)
        if outside:
            _show_findings(result, rule.study)
    for text in result.notes:
        warn(text)
    if result.failed:
        raise typer.Exit(LOW_COVERAGE)
    if result.unclear:
        raise typer.Exit(UNCLEAR)


def _show(result: "Audit", study: "Study") -> None:
    from fedcredal.study.wording import measure

    figures, people = [result.overall, *result.groups], study.unit == "person"
    counted = "cases" if study.is_alert or study.strata.labelled else "rows"
    header = ["", counted, measure(study), "95% interval", "of all rows", study.task.words.size, ""]
    hidden = set() if people else {"of all rows"}
    if study.is_alert:
        _show_flagging(figures)
        # The coverage of a listed class is its sensitivity. That of any other rows would mislead.
        figures = [figure for figure in figures if _is_of_cases(figure, study)]
        hidden.add(study.task.words.size)
    if not figures:
        say("No verdict: no row is of a listed class, so sensitivity cannot be measured.")
        return
    kept = [k for k, heading in enumerate(header) if heading not in hidden]
    table = [[line[k] for k in kept] for line in (header, *map(_line, figures))]
    say_table(table, "<" + ">" * (len(kept) - 2) + "<")
    say()
    if study.strata.labelled:
        say("Only the cases that have a true label are counted.")
    if people:
        say("As promised, people weigh equally, except in the column `of all rows`.")
    if result.findings:
        return
    if not all(figure.promised for figure in figures):
        say("Descriptive: the study promises nothing for that group on its own.")
    say(_verdict(result, figures, measure(study)))


def _show_findings(result: "Audit", study: "Study") -> None:
    say("The predictor promised this site nothing, so the verdict rests on these rows alone.")
    if result.calibration_rows and not result.failed:
        say("No verdict: these rows are not new.")
        return
    for finding in result.findings:
        say(_in_words(finding, study))


def _in_words(finding: "Finding", study: "Study") -> str:
    from fedcredal.study.wording import measure

    counted = "cases" if study.is_alert or study.strata.labelled else study.units
    rate = measure(study) + (f" for {finding.stratum}" if finding.stratum else "")
    target, among = f"{100 * finding.target:g}%", f"{finding.cases:,} {counted}"
    if finding.verdict == "met":
        return f"MET: {among} show that {rate} is at least {target}."
    if finding.verdict == "low":
        return f"LOW: {among} show that {rate} is significantly below {target}."
    rows = finding.rows_needed
    within = f" (about {rows:,} rows)" if rows and rows != finding.cases_needed else ""
    return (
        f"UNCLEAR: {among} cannot show whether {rate} reaches {target}. If it is "
        f"{finding.assumed:.1%}, then {finding.cases_needed:,} {counted} in all{within} would give "
        "a verdict four times in five."
    )


def _show_flagging(figures: list["Figure"]) -> None:
    table = [["", "rows", "sensitivity", "flagged", "PPV", "specificity"]]
    for figure in figures:
        if figure.flagged is not None:
            rates = figure.sensitivity, figure.flagged, figure.precision, figure.specificity
            table.append([_name(figure), f"{figure.rows:,}", *(shown(r, ".1%") for r in rates)])
    say_table(table, "<>>>>>")
    say("\nPPV, the positive predictive value, is the share of flagged rows that are cases.\n")


def _is_of_cases(figure: "Figure", study: "Study") -> bool:
    assert study.strata.classes
    listed = [stratum.name for stratum in study.strata.classes.listed]
    return figure.flagged is None and (figure.by != "class" or figure.group in listed)


def _verdict(result: "Audit", figures: list["Figure"], rate: str) -> str:
    targets = {figure.target for figure in figures if figure.promised} or {result.target}
    target = f"{100 * targets.pop():g}%" if len(targets) == 1 else "its target"
    below = f"significantly below {target}"
    if result.failed:
        return f"LOW: {rate} is {below}. Are the model and population the same?"
    if result.overall.low:
        return f"LOW: {rate} is {below} here, where it was not promised."
    if result.calibration_rows:
        return "No verdict: these rows are not new."
    if not any(figure.promised for figure in figures):
        return "No verdict: the study promises nothing for these rows on their own."
    return f"{rate.capitalize()} is not {below}, allowing for calibration variance."


def _name(figure: "Figure") -> str:
    return "overall" if figure.by is None else f"{figure.by} = {figure.group or '(blank)':.60}"


def _line(figure: "Figure") -> list[str]:
    return [
        _name(figure),
        f"{figure.rows:,}",
        f"{figure.coverage:.1%}",
        "{:.1%} to {:.1%}".format(*figure.interval),
        f"{figure.row_coverage:.1%}",
        shown(figure.mean_size, ".4g"),
        ("LOW, " if figure.low else "") + ("promised" if figure.promised else "descriptive"),
    ]

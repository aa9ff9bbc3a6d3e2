"""`fedcredal init`."""

import csv
from pathlib import Path
from typing import Annotated, Any

import typer

from fedcredal.cli import options
from fedcredal.cli.outputs import check_output
from fedcredal.cli.printing import say, warn
from fedcredal.errors import InputError


def init(
    table: options.TableArgument,
    output: Annotated[Path, typer.Option("--output", "-o", help="The study file.")] = Path(
        "study.toml"
    ),
    classes: Annotated[
        list[str] | None, typer.Option(metavar="A,B,...", help="The labels, if there are classes.")
    ] = None,
    score: Annotated[
        str | None, typer.Option(help="lac, aps, raps, absolute, normalized or cqr.")
    ] = None,
    alpha: Annotated[float, typer.Option(help="The miss rate.")] = 0.1,
    epsilon: Annotated[float, typer.Option(help="The privacy loss at each site.")] = 1.0,
    guarantee: Annotated[str, typer.Option(help="superset, coverage or pooled.")] = "superset",
    site: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=ROWS", help="A site and its size, or 'unknown'. Repeatable."),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace an existing study file.")] = False,
    column: options.ColumnOption = None,
    encoding: options.EncodingOption = "utf-8",
    sheet: options.SheetOption = None,
) -> None:
    """Draft a commented study file from a table's header. Nothing in its rows is used.

    TABLE is a CSV, TSV, Parquet or Excel file.
    """
    from fedcredal.federation.drafting import drafted, guessed_keys
    from fedcredal.federation.files import write_text
    from fedcredal.federation.study import Study
    from fedcredal.federation.study_table import StudyTable
    from fedcredal.inputs.tables import open_table

    check_output(output, "study", [table])
    if output.exists() and not force:
        raise InputError(f"{output} exists. Give another name with -o, or replace it with --force")
    columns = options.columns_of(column, encoding, sheet)
    header = open_table(table, [columns.label], encoding=encoding, sheet=sheet).header
    names = [name.strip() for row in csv.reader(classes or ()) for name in row]
    keys: dict[str, Any] = guessed_keys(header, columns, score, names)
    sites = options.pairs(site, "--site", "NAME=ROWS") or None
    study = Study(**keys, alpha=alpha, epsilon=epsilon, guarantee=guarantee, sites=sites)
    try:
        StudyTable(study, table, columns, [columns.label])
    except InputError as error:
        warn(f"`release` could not read this table as it is: {error}")
    write_text(output, drafted(study))
    found = f" and the classes {', '.join(study.classes[:20])}" if study.classes else ""
    say(f"Wrote {output}, with the score {study.score}{found}.")
    say(f"Check it, list the sites and their sizes, and run `fedcredal plan {output}`.")

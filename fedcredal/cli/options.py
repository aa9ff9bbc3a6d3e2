"""Arguments and options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from fedcredal.federation.tabular import Columns

_READING = "Reading the table"

StudyArgument = Annotated[Path, typer.Argument(metavar="STUDY", help="The study file (TOML).")]
PredictorArgument = Annotated[
    Path, typer.Argument(metavar="PREDICTOR", help="The file that `aggregate` wrote.")
]
TableArgument = Annotated[
    Path, typer.Argument(metavar="TABLE", help="A CSV, TSV, Parquet or Excel file.")
]
ColumnOption = Annotated[
    list[str] | None,
    typer.Option(
        "--column",
        metavar="NAME=HEADER",
        help="Find label, site, person, a class or an output under another header. Repeatable. "
        "`*=p_*` finds every class with a prefix.",
        rich_help_panel=_READING,
    ),
]
EncodingOption = Annotated[
    str,
    typer.Option("--encoding", help="Of a text file, such as cp1252.", rich_help_panel=_READING),
]
SheetOption = Annotated[
    str | None,
    typer.Option("--sheet", help="Of a workbook with several tables.", rich_help_panel=_READING),
]
LedgerOption = Annotated[
    Path | None,
    typer.Option(
        "--ledger",
        metavar="FILE",
        help="The site's ledger. Default: $FEDCREDAL_LEDGER, or one in your state folder.",
    ),
]
AlphaOption = Annotated[
    float | None, typer.Option("--alpha", help="A miss rate other than the study's.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def columns_of(
    column: list[str] | None, encoding: str = "utf-8", sheet: str | None = None
) -> "Columns":
    from fedcredal.federation.tabular import Columns

    names = pairs(column, "--column", "NAME=HEADER")
    label, site, person = (names.pop(role, role) for role in ("label", "site", "person"))
    return Columns(label, site, person, names, encoding, sheet)


def pairs(given: list[str] | None, option: str, form: str) -> dict[str, str]:
    """The two sides of each NAME=VALUE."""
    found: dict[str, str] = {}
    for text in given or ():
        name, _, value = map(str.strip, text.partition("="))
        if not name or not value or name in found:
            problem = f"takes {form}, once for each name, not {text!r}"
            raise typer.BadParameter(problem, param_hint=option)
        found[name] = value
    return found

"""Arguments and options that several commands share."""

import inspect
from collections import Counter
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer.core import TyperCommand

from fedcredal.data.names import ROLES, Columns

_READING = "Reading the table"

StudyArgument = Annotated[Path, typer.Argument(metavar="STUDY", help="The study file (TOML).")]
PredictorArgument = Annotated[
    Path, typer.Argument(metavar="PREDICTOR", help="The file that `aggregate` wrote.")
]
TableArgument = Annotated[
    Path, typer.Argument(metavar="TABLE", help="A CSV, TSV, Parquet or Excel file.")
]
LedgerOption = Annotated[
    Path | None,
    typer.Option(
        "--ledger",
        metavar="FILE",
        help="The site's ledger. Default: $FEDCREDAL_LEDGER, or one in your state folder.",
    ),
]
CohortOption = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="For rows that are all new, such as 2027-Q1."),
]
ModelOption = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", help="The model behind the table. Another model's study is refused."
    ),
]
AlphaOption = Annotated[
    float | None, typer.Option("--alpha", help="A miss rate other than the study's.")
]
OwnRuleOption = Annotated[
    str | None, typer.Option(help="Use this site's own, tighter rule, valid there only.")
]
PrefixOption = Annotated[str, typer.Option(help="Start the new columns' names with this.")]
SentOption = Annotated[Path | None, typer.Option("--output", "-o", help="The one file to send.")]
DryRunOption = Annotated[
    bool, typer.Option("--dry-run", help="Check and print the statement. Spend nothing.")
]
NonPrivateOption = Annotated[
    bool, typer.Option("--allow-non-private", help="Answer a study that has private = false.")
]
ForceOption = Annotated[
    bool, typer.Option("--force", help="Replace a file that this command did not write.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def _reading(*names: str, **keys: Any) -> Any:
    return typer.Option(*names, rich_help_panel=_READING, **keys)


def _columns(
    column: Annotated[
        list[str] | None,
        _reading(
            "--column",
            metavar="NAME=HEADER",
            help=f"Find {', '.join(ROLES)}, a class or an output under another header. Repeatable. "
            "`*=p_*` finds every class with a prefix, and `person=-` says that none names people.",
        ),
    ] = None,
    encoding: Annotated[str, _reading(help="Of a text file, such as cp1252.")] = "utf-8",
    sheet: Annotated[str | None, _reading(help="Of a workbook with several tables.")] = None,
    decimal: Annotated[
        Literal["point", "comma"] | None, _reading(help="The decimal mark, where it is unclear.")
    ] = None,
    header_line: Annotated[
        int | None,
        _reading(min=1, max=1000, metavar="N", help="The header's line, where it is unclear."),
    ] = None,
    quotes: Annotated[
        bool, _reading(help="Whether quotes enclose cells, or are ordinary text.")
    ] = True,
) -> Columns:
    names = pairs(column, "--column", "NAME=HEADER")
    roles: dict[str, Any] = {role: names.pop(role, role) for role in ROLES}
    return Columns(
        **roles,
        outputs=names,
        encoding=encoding,
        sheet=sheet,
        decimal=decimal,
        header_line=header_line,
        quotes=quotes,
    )


def expanding(
    name: str, make: Callable[..., Any]
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command the options of `make`. Its parameter `name` gets the result."""

    def expanded(command: Callable[..., None]) -> Callable[..., None]:
        added = inspect.signature(make).parameters

        @wraps(command)
        def run(**given: Any) -> None:
            taken = {key: given.pop(key) for key in added}
            command(**given, **{name: make(**taken)})

        kept = [p for p in inspect.signature(command).parameters.values() if p.name != name]
        parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in (*kept, *added.values())]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {p.name: p.annotation for p in parameters}
        return run

    return expanded


reads_a_table = expanding("columns", _columns)


class Command(TyperCommand):
    """A command that refuses an option given twice, where the last value would silently win."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        for option, times in Counter(self.make_parser(ctx).parse_args(list(args))[2]).items():
            if times > 1 and not (option.multiple or getattr(option, "is_flag", False)):
                problem = "takes one value, and was given twice. Run the command once for each"
                raise typer.BadParameter(problem, ctx, option)
        return super().parse_args(ctx, args)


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

"""What a site's operator runs."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from fedcredal.cli.options import (
    ColumnOption,
    EncodingOption,
    SheetOption,
    StudyArgument,
    TableArgument,
    columns_of,
)
from fedcredal.cli.printing import say

site = typer.Typer(help="Run a site of a Flower deployment.", no_args_is_help=True)

_SiteFile = Annotated[Path, typer.Argument(metavar="SITE_FILE", help="site.toml, or its folder.")]


@site.command()
def init(
    study: StudyArgument,
    table: TableArgument,
    name: Annotated[str, typer.Option("--site", help="This site's name in the study.")],
    superlink: Annotated[str, typer.Option(metavar="HOST:PORT", help="The server's address.")],
    certificate: Annotated[Path, typer.Option(help="The coordinator's ca.crt.")],
    budget: Annotated[
        str, typer.Option(metavar="EPSILON,DELTA", help="The most to spend, over all studies.")
    ],
    folder: Annotated[Path, typer.Option("--dir", help="Where to write.")] = Path(),
    ledger: Annotated[
        Path | None,
        typer.Option(help="Default: the ledger that `fedcredal release` uses for this user."),
    ] = None,
    column: ColumnOption = None,
    encoding: EncodingOption = "utf-8",
    sheet: SheetOption = None,
) -> None:
    """Write a site file and a new key pair."""
    from fedcredal.federation.ledger import Ledger
    from fedcredal.federation.study import Study
    from fedcredal.flower import keys, site_file

    try:
        epsilon, delta = map(float, budget.split(","))
    except ValueError:
        problem = f"takes epsilon and delta, such as 3,1e-5, not {budget!r}"
        raise typer.BadParameter(problem, param_hint="--budget") from None
    usual, given = asdict(columns_of(None)), asdict(columns_of(column, encoding, sheet))
    settings = {
        "name": name,
        "superlink": superlink,
        "table": str(table.absolute()),
        "ledger": str(Ledger(ledger).path),
        "budget": {"epsilon": epsilon, "delta": delta},
    }
    if columns := {key: value for key, value in given.items() if value != usual[key]}:
        settings["columns"] = columns
    file, public_key = folder / site_file.SITE_FILE, folder / site_file.PUBLIC_KEY
    site_file.create(folder, Study.load(study), certificate, settings)
    say(f"Wrote {file}. Send {public_key} to the coordinator, and compare these by phone:")
    say(f"  this site's key: {keys.fingerprint(keys.public_key(public_key))}")
    say(f"  the certificate: {keys.fingerprint((folder / 'ca.crt').read_bytes())}")


@site.command()
def check(file: _SiteFile = Path("site.toml")) -> None:
    """Check the site file, the keys and the table. Nothing is sent or spent."""
    from fedcredal.flower.node import checked

    say("\n".join(checked(file)[1]))


@site.command()
def start(file: _SiteFile = Path("site.toml")) -> None:
    """Check the table, then answer the coordinator's studies until stopped."""
    from fedcredal.flower.node import serve

    serve(file)

"""`fedcredal site`: what a site's operator runs in a Flower deployment."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from fedcredal.cli.options import (
    CohortOption,
    Command,
    ModelOption,
    StudyArgument,
    TableArgument,
    reads_a_table,
)
from fedcredal.cli.printing import say
from fedcredal.data.names import Columns

site = typer.Typer(help="Run a site of a Flower deployment.", no_args_is_help=True)

_SiteFile = Annotated[Path, typer.Argument(metavar="SITE_FILE", help="site.toml, or its folder.")]


@site.command(cls=Command)
@reads_a_table
def init(
    study: StudyArgument,
    table: TableArgument,
    columns: Columns,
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
    cohort: CohortOption = None,
    model: ModelOption = None,
) -> None:
    """Write a site file and a new key pair."""
    from fedcredal.flower.deploy import keys, site_file
    from fedcredal.site.ledger import Ledger
    from fedcredal.study.study import Study

    try:
        epsilon, delta = map(float, budget.split(","))
    except ValueError:
        problem = f"takes epsilon and delta, such as 3,1e-5, not {budget!r}"
        raise typer.BadParameter(problem, param_hint="--budget") from None
    usual, given = asdict(Columns()), asdict(columns)
    settings: dict[str, Any] = {
        "name": name,
        "superlink": superlink,
        "table": str(table.absolute()),
        "ledger": str(Ledger(ledger).path),
        "budget": {"epsilon": epsilon, "delta": delta},
    }
    stated = {key: value for key, value in given.items() if value != usual[key]}
    settings |= {
        k: v for k, v in {"cohort": cohort, "model": model, "columns": stated}.items() if v
    }
    file, public_key = folder / site_file.SITE_FILE, folder / site_file.PUBLIC_KEY
    if site_file.create(folder, Study.load(study), certificate, settings):
        say(
            f"Started a NEW ledger, {settings['ledger']}. To change a key, use `site rekey` "
            "instead."
        )
    say(f"Wrote {file}. Send {public_key} to the coordinator, and compare these by phone:")
    say(f"  this site's key: {keys.fingerprint(keys.public_key(public_key))}")
    say(f"  the certificate: {keys.fingerprint((folder / 'ca.crt').read_bytes())}")


@site.command()
def check(file: _SiteFile = Path("site.toml")) -> None:
    """Check the site file, the keys and the table. Nothing is sent or spent."""
    ready_for_flower("`fedcredal site check`")
    from fedcredal.flower.internal.node import checked

    say("\n".join(checked(file)[1]))


@site.command()
def start(file: _SiteFile = Path("site.toml")) -> None:
    """Check the table, then answer the coordinator's studies until stopped."""
    ready_for_flower("`fedcredal site start`")
    from fedcredal.flower.internal.node import serve

    serve(file)


@site.command()
def rekey(file: _SiteFile = Path("site.toml")) -> None:
    """Replace the site's key. Its ledger, and all that it has spent, stay as they are."""
    from fedcredal.flower.deploy import keys, site_file

    public_key = site_file.replace_key(site_file.SiteFile.load(file))
    say(f"Wrote a new key. Send {public_key} to the coordinator, who removes the old one first.")
    say(f"  this site's key: {keys.fingerprint(keys.public_key(public_key))}")


def ready_for_flower(what: str) -> None:
    """Prepare to import Flower. Call this first, as Flower reads its switches on import."""
    from fedcredal.flower.deploy.requirements import QUIET, check_deployment

    check_deployment(what)
    os.environ.update(QUIET)

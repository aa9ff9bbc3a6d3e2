"""The `fedcredal` command."""

import sys

import typer

from fedcredal.cli import deploy, experiments
from fedcredal.errors import InputError

app = typer.Typer(
    help="Federated, differentially private conformal prediction that is valid at every site.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.add_typer(experiments.app)
app.add_typer(deploy.app)


def main() -> None:
    try:
        app(prog_name="fedcredal")
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)

"""The `fedcredal` command."""

import io
import sys
import warnings
from typing import Annotated, Any

import typer

import fedcredal
from fedcredal.cli import deploy_server, deploy_site, experiments, keeper, printing
from fedcredal.cli.answering import refine, release, survey
from fedcredal.cli.init import init
from fedcredal.cli.ledger import ledger
from fedcredal.cli.monitoring import monitor, recheck, report
from fedcredal.cli.options import Command
from fedcredal.cli.plan import plan
from fedcredal.cli.printing import harmless, warn
from fedcredal.cli.rule import aggregate, audit, export, predict
from fedcredal.errors import BudgetError, FedcredalWarning, InputError, TooFewRowsError
from fedcredal.signals import exit_on_signals

app = typer.Typer(
    help="Federated, differentially private conformal prediction that is valid at every site.",
    epilog="Exit codes: 1 bad input, 2 usage, 3 too few rows, 4 the ledger refused, "
    "5 `audit` or `monitor` found low coverage, 6 they could not tell.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode="markdown",
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    *(init, plan, release, aggregate, predict, export, audit),
    *(survey, refine, recheck, monitor, report, ledger),
):
    app.command(cls=Command)(command)
app.add_typer(keeper.app, name="keeper")
app.add_typer(experiments.app)
app.add_typer(deploy_site.site, name="site")
app.add_typer(deploy_server.server, name="server")


def _version(wanted: bool) -> None:
    if wanted:
        print(f"fedcredal {fedcredal.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


def main(arguments: list[str] | None = None) -> None:
    """Run a command, and exit. Users' errors and our warnings take one line of standard error."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    show_other, shown = warnings.showwarning, set()

    def show(message: Warning | str, category: type[Warning], *place: Any, **keys: Any) -> None:
        if not issubclass(category, FedcredalWarning):
            show_other(message, category, *place, **keys)
        elif str(message) not in shown:
            shown.add(str(message))
            warn(message)

    try:
        with exit_on_signals(), warnings.catch_warnings(action="always", category=FedcredalWarning):
            warnings.showwarning = show
            app(arguments, prog_name="fedcredal")
    except MemoryError:
        sys.exit("Error: there is not enough memory. Try fewer rows, or a larger machine")
    except (InputError, OSError) as error:
        print(harmless(f"Error: {error}"), file=sys.stderr)
        if isinstance(error, TooFewRowsError):
            sys.exit(printing.TOO_FEW_ROWS)
        sys.exit(printing.LEDGER_REFUSED if isinstance(error, BudgetError) else printing.BAD_INPUT)

"""`fedcredal keeper`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedcredal.cli import options
from fedcredal.cli.overwriting import check_output
from fedcredal.cli.printing import note, say
from fedcredal.data.files import replacing
from fedcredal.errors import InputError

if TYPE_CHECKING:
    from fedcredal.site.keeper import Keeper

app = typer.Typer(help="Add a pool's noise once, for all its sites.", no_args_is_help=True)

KeeperArgument = Annotated[
    Path, typer.Argument(metavar="FILE", help="The keeper's secret key and record.")
]


@app.command(cls=options.Command)
def create(file: KeeperArgument) -> None:
    """Make a keeper, and print its line for the study's `[keepers]`. No file is overwritten."""
    from fedcredal.site.keeper import Keeper

    say(_line(Keeper.create(file)))
    note(
        f"wrote {file}. Keep it secret, never use two copies of it, and never put back an older "
        "one. The line above is public, and goes under [keepers] in the study."
    )


@app.command(cls=options.Command)
def show(file: KeeperArgument) -> None:
    """Print a keeper's line for the study's `[keepers]`."""
    from fedcredal.site.keeper import Keeper

    say(_line(Keeper(file)))


@app.command(cls=options.Command)
def tally(
    file: KeeperArgument,
    documents: Annotated[
        list[Path],
        typer.Argument(
            metavar="DOCUMENT...", help="The sites' releases, surveys or rechecks, or their folder."
        ),
    ],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The one file to send.")
    ] = None,
    study: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The study, to say who is still missing.")
    ] = None,
    anyway: Annotated[
        bool, typer.Option("--anyway", help="Tally a part of a pool, with noise of its own.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check and name the batch, and record nothing.")
    ] = False,
) -> None:
    """Add up this keeper's shares with noise, for `aggregate`, `refine` or `monitor`.

    A tally cannot be undone, so first see that --dry-run names the same batch at every keeper.
    Running it again gives the same tally. Tallies and files that are not sealed are passed over.
    """
    from fedcredal.cli.received import received
    from fedcredal.site.batches import apart
    from fedcredal.site.keeper import Keeper
    from fedcredal.site.tally import Tally, batch_name
    from fedcredal.study.study import Study
    from fedcredal.study.wording import counted

    keeper, settings = Keeper(file), Study.load(study) if study else None
    with received(documents, "release", "survey", "recheck") as given:
        answers = apart(given)[0]
        if dry_run:
            name = keeper.check(answers, study=settings, anyway=anyway)
            say(f"Batch {name}. Nothing was recorded. Tally once every keeper has this name.")
            return
        if output is None:
            raise typer.BadParameter("say where the tally goes, with -o FILE")
        check_output(output, "tally", [file])
        earlier = output.is_file() and output.stat().st_size
        if earlier and Tally.load(output).keeper != keeper.public_key:
            raise InputError(f"cannot write {output}: that would replace another keeper's tally")
        with replacing(output) as draft:  # A path that cannot be written fails before any sum.
            made = keeper.tally(answers, study=settings, anyway=anyway)
            draft.write_text(made.to_json(), encoding="utf-8")
    say(
        f"Batch {batch_name(made.marks)}: tallied {len(made.marks):,} of "
        f"{counted(len(answers), 'file')}, in {counted(len(made.sums), 'sum')}."
        f"\nWrote {output}, the only file to send."
    )


def _line(keeper: "Keeper") -> str:
    return f'{json.dumps(keeper.path.stem, ensure_ascii=False)} = "{keeper.public_key}"'

"""`fedcredal ledger`."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fedcredal.cli import options
from fedcredal.cli.overwriting import check_output
from fedcredal.cli.printing import say, say_json, say_table
from fedcredal.data.files import write_text
from fedcredal.data.names import NO_COLUMN
from fedcredal.errors import InputError

if TYPE_CHECKING:
    from fedcredal.site.ledger_file import Budget, LedgerEntry
    from fedcredal.site.spending import Totals


def ledger(
    ledger: options.LedgerOption = None,
    site: Annotated[str | None, typer.Option(help="Only what counts against this site.")] = None,
    export: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Write the stored releases there.")
    ] = None,
    same_identifiers: Annotated[
        str | None,
        typer.Option(
            metavar="HEADER",
            help="With --site: record that this column holds the same identifiers as all the "
            "site's earlier tables.",
        ),
    ] = None,
    as_json: options.JsonOption = False,
) -> None:
    """List what was released, and what people and rows have paid at each site."""
    from fedcredal.site.ledger import Ledger

    book = Ledger(ledger)
    if ledger and not book.path.exists():
        raise InputError(f"there is no ledger at {book.path}")
    if same_identifiers is not None:
        if site is None:
            raise typer.BadParameter("needs --site", param_hint="--same-identifiers")
        book.same_identifiers(site, same_identifiers)
    entries = book.entries(site)
    columns = {name: book.person_column(name) for name in dict.fromkeys(e.site for e in entries)}
    headers = {name: column and column.header for name, column in columns.items()}
    totals = {name: book.totals(name) for name in columns}
    exact = {name: sum(e.cost is None for e in book.entries(name)) for name in totals}
    files = [_export(entry, n, export) for n, entry in enumerate(entries, 1)] if export else []
    if as_json:
        spent = {
            name: _spent(total)
            | {"non_private_releases": exact[name], "person_column": headers[name]}
            for name, total in totals.items()
        }
        listed = [_facts(entry) for entry in entries]
        say_json({"ledger": str(book.path), "releases": listed, "spent": spent, "exported": files})
        return
    say(f"Ledger: {book.path}\n")
    if not entries:
        say("Nothing has been spent.")
        return
    header = ["time", "site", "cohort", "what", "study", "epsilon", "delta", "budget then"]
    say_table([header, *map(_line, entries)], "<<<<<>><")
    say()
    for name, total in totals.items():
        first, *more = total.lines()
        if exact[name]:
            first += f" But {exact[name]} of its releases were NOT private."
        if person := headers[name]:
            named = "No column" if person == NO_COLUMN else f"The column {person!r}"
            more.append(f"{named} names its people.")
        for cost, count in total.people.items():
            more.append(f"{count:,} {'person is' if count == 1 else 'people are'} charged {cost}.")
        say("\n  ".join([f"{name}: {first}", *more]))
    for file in files:
        say(f"Wrote {file}.")


def _line(entry: "LedgerEntry") -> list[str]:
    study = f"{entry.study[:12]} {entry.study_name or ''}"
    cost = entry.cost.spelled() if entry.cost else ("NOT private", "-")
    return [
        entry.time,
        entry.site,
        entry.cohort or "-",
        entry.kind,
        study,
        *cost,
        entry.budget or "one release",
    ]


def _amounts(cost: "Budget | None") -> dict[str, Any]:
    """A cost for JSON output. The amounts are text, which keeps their decimals exact."""
    return dict(zip(("epsilon", "delta"), cost.spelled() if cost else (None, None), strict=True))


def _spent(totals: "Totals") -> dict[str, Any]:
    return _amounts(totals.most) | {
        "on_operators_word": _amounts(totals.on_operators_word),
        "in_every_cohort": _amounts(totals.in_every_cohort),
        "people": [{"people": count} | _amounts(cost) for cost, count in totals.people.items()],
        "cohorts": [
            {"cohort": name, "operators_word": name in totals.on_word} | _amounts(cost)
            for name, cost in totals.cohorts.items()
        ],
    }


def _facts(entry: "LedgerEntry") -> dict[str, Any]:
    keys = ("time", "site", "cohort", "kind", "study", "study_name", "budget")
    return {key: getattr(entry, key) for key in keys} | _amounts(entry.cost)


def _export(entry: "LedgerEntry", number: int, folder: Path) -> str:
    folder.mkdir(parents=True, exist_ok=True)
    name = re.sub(r"[^\w-]", "_", entry.site)[:40]
    path = folder / f"{number}-{name}-{entry.study[:12]}.json"
    check_output(path, entry.kind, [])
    write_text(path, entry.release_json)
    return str(path)

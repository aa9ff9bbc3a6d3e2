"""`fedcredal ledger`."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fedcredal.cli import options
from fedcredal.cli.printing import say, say_json, say_table
from fedcredal.errors import InputError

if TYPE_CHECKING:
    from fedcredal.federation.budget import Budget
    from fedcredal.federation.ledger_file import Entry


def ledger(
    ledger: options.LedgerOption = None,
    site: Annotated[str | None, typer.Option(help="Only what counts against this site.")] = None,
    export: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Write the stored releases there.")
    ] = None,
    as_json: options.JsonOption = False,
) -> None:
    """List what was released, and what each site has spent."""
    from fedcredal.federation.budget import Budget
    from fedcredal.federation.ledger import Ledger, account

    book = Ledger(ledger)
    if ledger and not book.path.exists():
        raise InputError(f"there is no ledger at {book.path}")
    entries = book.entries(site)
    accounts = {name: account(entries, name) for name in dict.fromkeys(e.site for e in entries)}
    totals = {name: Budget.total(e.cost for e in own) for name, own in accounts.items()}
    exact = {name: sum(e.cost is None for e in own) for name, own in accounts.items()}
    files = [_export(entry, n, export) for n, entry in enumerate(entries, 1)] if export else []
    if as_json:
        spent = {s: _amounts(totals[s]) | {"non_private_releases": exact[s]} for s in accounts}
        listed = [_facts(entry) for entry in entries]
        say_json({"ledger": str(book.path), "releases": listed, "spent": spent, "exported": files})
        return
    say(f"Ledger: {book.path}\n")
    if not entries:
        say("Nothing has been spent.")
        return
    table = [["time", "site", "study", "epsilon", "delta", "budget then"]]
    for entry in entries:
        study = f"{entry.study[:12]} {entry.study_name or ''}"
        cost = entry.cost.spelled() if entry.cost else ("NOT private", "-")
        table.append([entry.time, entry.site, study, *cost, entry.budget or "one release"])
    say_table(table, "<<<>><")
    say()
    for name, total in totals.items():
        more = f", and made {exact[name]} release(s) that were NOT private" * bool(exact[name])
        say(f"{name} has spent {total}{more}.")
    for file in files:
        say(f"Wrote {file}.")


def _amounts(cost: "Budget | None") -> dict[str, Any]:
    """As text, which keeps the decimals exact."""
    return dict(zip(("epsilon", "delta"), cost.spelled() if cost else (None, None), strict=True))


def _facts(entry: "Entry") -> dict[str, Any]:
    keys = ("time", "site", "study", "study_name", "budget")
    return {key: getattr(entry, key) for key in keys} | _amounts(entry.cost)


def _export(entry: "Entry", number: int, folder: Path) -> str:
    from fedcredal.federation.files import write_text

    folder.mkdir(parents=True, exist_ok=True)
    name = re.sub(r"[^\w-]", "_", entry.site)[:40]
    path = folder / f"{number}-{name}-{entry.study[:12]}.json"
    write_text(path, entry.release_json)
    return str(path)

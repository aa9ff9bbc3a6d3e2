"""`fedcredal release`."""

from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fedcredal.cli import options
from fedcredal.cli.outputs import check_output
from fedcredal.cli.printing import progress, say, say_json, say_table, warn
from fedcredal.errors import InputError, TooFewRowsError

if TYPE_CHECKING:
    from fedcredal.federation.ledger import Ledger
    from fedcredal.federation.study import Study


def release(
    study: options.StudyArgument,
    table: options.TableArgument,
    site: Annotated[
        str, typer.Option(help="This site's name. Picks its rows, if there is a site column.")
    ],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The release: the one file to send.")
    ] = None,
    budget: Annotated[
        str | None,
        typer.Option(
            metavar="EPSILON[,DELTA]",
            help="The most that this site may spend in all. Default: one release, up to 4,1e-5.",
        ),
    ] = None,
    ledger: options.LedgerOption = None,
    hold_back: Annotated[
        float | None, typer.Option(metavar="SHARE", help="Keep this share out, for the audit.")
    ] = None,
    held_out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Where the held-back rows go. Keep it local."),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check and print the statement. Spend nothing.")
    ] = False,
    allow_non_private: Annotated[
        bool, typer.Option("--allow-non-private", help="Answer a study that has private = false.")
    ] = False,
    as_json: options.JsonOption = False,
    column: options.ColumnOption = None,
    encoding: options.EncodingOption = "utf-8",
    sheet: options.SheetOption = None,
) -> None:
    """Make a site's private release, debit its ledger, and print a privacy statement.

    TABLE is a CSV, TSV, Parquet or Excel file, with a `label` column and the outputs of a
    model that was not trained on these rows. A site answers each STUDY once: running this again
    gives the same release, at no cost.
    """
    if (hold_back is None) != (held_out is None):
        raise typer.BadParameter("--hold-back SHARE and --held-out FILE go together")
    if output is None and not dry_run:
        raise typer.BadParameter("say where the release goes, with -o FILE")
    from fedcredal.federation.files import replacing
    from fedcredal.federation.holdout import held_back, write_rows
    from fedcredal.federation.ledger import Ledger
    from fedcredal.federation.site import site_name
    from fedcredal.federation.study import Study
    from fedcredal.federation.tabular import read_rows

    settings, site = Study.load(study), site_name(site)
    book = Ledger(ledger, budget, allow_non_private=allow_non_private)
    book.check_allowed(settings)
    columns = options.columns_of(column, encoding, sheet)
    used = [study, table, book.path]
    for path, kind in ((output, "release"), (held_out, "table")):
        if path:
            check_output(path, kind, used)
            used.append(path)
    if held_out and held_out.exists() and not book.stored(settings, site):
        raise InputError(
            f"{held_out} exists, and may hold another release's audit rows. Name another"
        )
    with progress("Reading") as advance:
        rows = read_rows(settings, table, columns, site, progress=advance)
    sample, whole, held, stored = rows.sample(settings), None, None, False
    if hold_back is not None:
        held = held_back(rows, hold_back, book.hold_back_key(settings, site))
        sample, whole = rows.take(~held).sample(settings), sample
    try:
        book.check(settings, sample, site, whole=whole)
    except TooFewRowsError as error:
        cause = f" (that is after holding back {hold_back:g} of {whole.size:,})" if whole else ""
        raise TooFewRowsError(f"{error}{cause}") from None
    if output and not dry_run:
        # Every file is ready before the debit, so that little can fail after it.
        with ExitStack() as drafts:
            draft = drafts.enter_context(replacing(output))
            if held_out and held is not None:
                kept = drafts.enter_context(replacing(held_out))
                kept.chmod(0o600)
                write_rows(settings, table, columns, rows.lines[held], kept)
            answer = book.unchanged_answer(settings, sample, site, whole=whole)
            try:
                draft.write_text(answer.release.to_json(), encoding="utf-8")
            except OSError as error:
                raise InputError(
                    f"cannot write {output}: {error.strerror}. The release is in the ledger: "
                    "run the same command again to get it at no cost"
                ) from None
        stored = answer.stored
    facts = {
        "output": None if dry_run else str(output),
        "stored": stored,
        "held_back_rows": 0 if held is None else int(held.sum()),
    }
    _report(settings, site, sample.size, book, facts, as_json)


def _report(
    study: "Study", site: str, size: int, book: "Ledger", facts: dict[str, Any], as_json: bool
) -> None:
    from fedcredal.federation.budget import Budget
    from fedcredal.federation.methods import method_for
    from fedcredal.federation.outlook import is_wasteful
    from fedcredal.federation.statement import privacy_statement

    entries, method = book.entries(site), method_for(study, size)
    release = book.stored(study, site) or method
    assert release is not None
    statement = privacy_statement(study, site, size, release.epsilon, release.delta)
    total = Budget.total(entry.cost for entry in entries)
    if study.private and any(entry.cost is None for entry in entries):
        warn("this site has also made a release that was not private, which no budget covers")
    if not facts["stored"] and is_wasteful(study, size):
        warn("with so few rows, privacy widens the region a lot. `fedcredal plan` shows what helps")
    if as_json:
        facts |= {"site": site, "study": study.fingerprint, "rows": size, "statement": statement}
        facts |= {"epsilon": release.epsilon, "delta": release.delta, "ledger": str(book.path)}
        say_json(facts | {"spent": dict(zip(total._fields, total.spelled(), strict=True))})
        return
    lines = {"Study": f"{study.name or ''} {study.fingerprint[:12]}".strip(), **statement}
    lines["Ledger"] = f"{book.path}" + f". Spent so far: {total}" * study.private
    say_table([[f"{heading}:", text] for heading, text in lines.items()], "<<")
    if facts["output"] is None:
        say("\nDry run: nothing was spent or written.")
        return
    again = " It is the stored release, and cost nothing more." * facts["stored"]
    say(f"\nWrote {facts['output']}, the only file to send.{again}")
    if facts["held_back_rows"]:
        say(f"Held back {facts['held_back_rows']:,} rows for the audit. They stay at this site.")

"""A release from a file to a file: hold back, debit and write, so that nothing is lost."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import numpy as np
import polars as pl

from fedcredal.errors import InputError
from fedcredal.files import replacing
from fedcredal.site.digests import Hasher
from fedcredal.site.ledger import Ledger
from fedcredal.site.releasing import Answer, answer_study
from fedcredal.study.documents import Document
from fedcredal.tables.cells import LINE
from fedcredal.tables.columns import ROLES, Columns
from fedcredal.tables.reading import TableRows, read_rows
from fedcredal.tables.writing import write_table
from fedcredal.types import Bools

T = TypeVar("T")


def release_table(
    table: TableRows,
    site: str,
    ledger: Ledger,
    output: Path | None,
    *,
    cohort: str | None = None,
    hold_back: float | None = None,
    held_out: Path | None = None,
) -> Answer:
    """With no `output` it is a dry run, which writes nothing."""

    study = table.source.study

    def keep(held: Bools) -> None:
        if held_out and not _already_holds(held_out, table, held):
            _write_rows(held_out, table, held)

    def pay() -> Answer:
        return answer_study(
            study,
            table.rows,
            site,
            ledger,
            cohort=cohort,
            hold_back=hold_back,
            dry_run=not output,
            keep=keep,
        ).unchanged()

    if not output and held_out and held_out.exists() and not ledger.stored(study, site, cohort):
        raise _taken(held_out)
    return paid_and_written(output, pay, lambda found: found.release)


def paid_and_written(
    output: Path | None, pay: Callable[[], T], document: Callable[[T], Document | None]
) -> T:
    """The file is ready before the debit, so that little can fail after it. A dry run has none."""
    if output is None:
        return pay()
    with replacing(output) as draft:
        result = pay()
        made = document(result)
        assert made
        try:
            draft.write_text(made.to_json(), encoding="utf-8")
        except OSError as error:
            raise InputError(
                f"cannot write {output}: {error.strerror}. The {made.kind} is in the ledger: run "
                "the same command again to get it at no cost"
            ) from None
    return result


def _already_holds(path: Path, table: TableRows, held: Bools) -> bool:
    """False if there is no such file. Any file but one of these very rows is refused."""
    if not path.exists():
        return False
    study, given = table.source.study, table.source.columns
    columns = Columns(**{role: getattr(given, role) for role in ROLES}, outputs=given.outputs)
    with suppress(InputError):
        hasher, earlier = Hasher(b""), read_rows(study, path, columns).rows
        digests = (
            hasher.content(hasher.rows(study, r), r.people)
            for r in (earlier, table.rows.take(held))
        )
        if len(set(digests)) == 1:
            return True
    raise _taken(path)


def _taken(path: Path) -> InputError:
    return InputError(
        f"cannot write {path}: it exists, and is not these held-back rows. Name another"
    )


def _write_rows(path: Path, table: TableRows, chosen: Bools) -> None:
    """Copy the rows with all their columns, and with numbers that need no stated decimal mark."""
    source, lines = table.source, table.lines[chosen]

    def own(frame: pl.DataFrame) -> pl.DataFrame:
        places = frame[LINE].to_numpy()
        return frame.filter(
            lines[np.minimum(np.searchsorted(lines, places), len(lines) - 1)] == places
        )

    frames = (frame for frame in map(own, source.frames(as_text=True)) if len(frame))
    if not source.table.is_comma_separated or source.columns.decimal:
        frames = (source.typed(source.with_numbers(frame)) for frame in frames)
    with replacing(path) as draft:
        draft.chmod(0o600)
        write_table(draft, source.table.header, (frame.drop(LINE) for frame in frames))

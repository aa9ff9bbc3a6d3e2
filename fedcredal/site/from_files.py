"""An answer from a file to a file: hold back, debit and write, so that nothing is lost."""

from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, cast

import numpy as np
import polars as pl

from fedcredal.data.files import replacing
from fedcredal.data.identifiers import LINE
from fedcredal.data.names import Columns
from fedcredal.data.writing import separator_of, write_table
from fedcredal.errors import InputError
from fedcredal.site.answering import Answer, answer
from fedcredal.site.ledger import Ledger
from fedcredal.site.question import D, Question
from fedcredal.site.study_table import TableRows, read_rows
from fedcredal.site.table_keys import TableKeys
from fedcredal.types import Bools


def answer_table(
    question: Question[D],
    table: TableRows,
    ledger: Ledger,
    output: Path | None,
    held_out: Path | None = None,
) -> Answer[D]:
    """Answer a question from a table. With no `output` it is a dry run, which writes nothing.

    Drafts are ready before the debit, so that little can fail after it.
    """
    if held_out:
        separator_of(held_out)
    if held_out and held_out.exists() and not question.stored_in(ledger.entries()):
        raise _taken(held_out)
    if output is None:
        return answer(question, table.rows, ledger, dry_run=True)
    with replacing(output) as draft, ExitStack() as drafts:

        def keep(held: Bools) -> None:
            if held_out and not _already_holds(held_out, table, held):
                _write_rows(drafts.enter_context(replacing(held_out)), table, held)

        result = answer(question, table.rows, ledger, keep=keep)
        assert result.document
        try:
            draft.write_text(result.document.to_json(), encoding="utf-8")
        except OSError as error:
            raise InputError(
                f"cannot write {output}: {error.strerror}. The {question.kind} is in the ledger: "
                "run the same command again to get it at no cost"
            ) from None
    return result


def _already_holds(path: Path, table: TableRows, held: Bools) -> bool:
    """Whether the file holds these very rows. It may be missing, but any other file is refused."""
    if not path.exists():
        return False
    study, given = table.source.study, table.source.columns
    columns = Columns(**cast(Any, given.roles), outputs=given.outputs)
    with suppress(InputError):
        both = (
            read_rows(study, path, columns, remembered=table.rows.person_column).rows,
            table.rows.take(held),
        )
        if len({TableKeys(b"", study, rows).digests for rows in both}) == 1:
            return True
    raise _taken(path)


def _taken(path: Path) -> InputError:
    return InputError(
        f"cannot write {path}: it exists, and is not these held-back rows. Name another"
    )


def _write_rows(draft: Path, table: TableRows, chosen: Bools) -> None:
    """Copy the rows with all their columns, and with numbers that need no stated decimal mark."""
    source, lines = table.source, table.lines[chosen]

    def chosen_rows(frame: pl.DataFrame) -> pl.DataFrame:
        places = frame[LINE].to_numpy()
        return frame.filter(
            lines[np.minimum(np.searchsorted(lines, places), len(lines) - 1)] == places
        )

    frames = (frame for frame in map(chosen_rows, source.frames(as_text=True)) if len(frame))
    if not source.table.is_comma_separated or source.columns.decimal or separator_of(draft) != ",":
        frames = (source.typed(source.with_numbers(frame)) for frame in frames)
    # A float32 in its shortest spelling would be read back as a slightly different number.
    frames = (frame.cast({pl.Float32: pl.Float64}) for frame in frames)
    draft.chmod(0o600)
    write_table(draft, source.table.header, (frame.drop(LINE) for frame in frames))

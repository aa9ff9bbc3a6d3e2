"""Checks that an output path will replace nothing but an earlier output of the same command."""

import re
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from fedcredal.data.files import read_text, read_toml
from fedcredal.data.names import Columns, cell_name
from fedcredal.errors import InputError

_MOST_BYTES = 4_000_000
_KIND = re.compile(
    rb'(?:"format": *"|name="generator" content="|^-- )fedcredal-(\w+)[":]|^SQLite format 3'
)


def check_not_used(path: Path, used: Sequence[Path]) -> None:
    """Refuse an output path that is one of the files that the command also uses."""
    for other in used:
        same_file = path.exists() and other.exists() and path.samefile(other)
        if same_file or path.resolve() == other.resolve():
            raise InputError(f"cannot write {path}: this command also uses that file")


def check_output(path: Path, kind: str, used: Sequence[Path]) -> None:
    """Refuse an output path that would replace a file which should be kept.

    `kind` is a stored format, a kind of page, "study" or "table". The checks below say whether a
    study or a table is the command's own.
    """
    try:
        check_not_used(path, used)
        if kind != "study" and path.suffix.lower() == ".toml":
            raise InputError(
                f"cannot write a {kind} to {path}: that name is for a file of settings"
            )
        if not _holds_something(path):
            return
        with path.open("rb") as file:
            found = _KIND.search(file.read(400))
    except (OSError, RuntimeError) as error:
        raise InputError(f"cannot write {path}: {getattr(error, 'strerror', error)}") from None
    held = found and (found[1] or b"ledger or other database").decode()
    if held != kind and (held or not _looks_like(path, kind)):
        replaced = f"a {held}" if held else "some other file. Remove it first, or give another name"
        raise InputError(f"cannot write a {kind} to {path}: that would replace {replaced}")


def _looks_like(path: Path, kind: str) -> bool:
    with suppress(InputError):
        return kind == "table" or (kind == "study" and "score" in read_toml(path, _MOST_BYTES))
    return False


def signed(text: str, command: str) -> str:
    """A study file's text, under a line by which its command knows it until someone edits it."""
    return f"# Written by `fedcredal {command}` ({zlib.crc32(text.encode()):08x}).\n{text}"


def check_study_output(path: Path, command: str, used: Sequence[Path], *, force: bool) -> None:
    """Refuse to replace a study without `force`, unless it is as the `command` signed it."""
    check_output(path, "study", used)
    if not force and _holds_something(path):
        text = read_text(path, _MOST_BYTES)
        if text != signed(text.partition("\n")[2], command):
            raise _not_ours(path, f"a study that `{command}` did not write, or that was edited")


def check_own_predictions(path: Path, header: Sequence[str]) -> None:
    """Refuse to replace a table, unless it is an earlier output of `predict`.

    Such an output has the `header` of the table that is read, and then only new columns.
    """
    from fedcredal.data.table import open_table
    from fedcredal.present.predictions import are_added

    if not _holds_something(path):
        return
    with suppress(InputError):
        found = open_table(path, columns=Columns(header_line=1)).header
        pairs = zip(map(cell_name, found), map(cell_name, header), strict=False)
        # Parquet needs a suffix on a name that is blank or repeated.
        same = all(a in (b, f"{b}_column_{k}") for k, (a, b) in enumerate(pairs, 1))
        if same and are_added(list(map(cell_name, found[len(header) :]))):
            return
    raise _not_ours(path, "a file other than earlier predictions for a table with these columns")


def _holds_something(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


def _not_ours(path: Path, what: str) -> InputError:
    return InputError(
        f"cannot write {path}: that would replace {what}. Name another, or give --force"
    )

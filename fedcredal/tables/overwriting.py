"""Checks that an output path will replace nothing but an earlier output of the same command."""

import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from fedcredal.errors import InputError
from fedcredal.files import read_toml

_KIND = re.compile(rb'(?:"format": *"|name="generator" content=")fedcredal-(\w+)"|^SQLite format 3')


def check_not_used(path: Path, used: Sequence[Path]) -> None:
    for other in used:
        same_file = path.exists() and other.exists() and path.samefile(other)
        if same_file or path.resolve() == other.resolve():
            raise InputError(f"cannot write {path}: this command also uses that file")


def check_output(path: Path, kind: str, used: Sequence[Path]) -> None:
    """`kind` is a stored format, a kind of page, "study" or "table of predictions"."""
    try:
        check_not_used(path, used)
        if kind != "study" and path.suffix.lower() == ".toml":
            raise InputError(
                f"cannot write a {kind} to {path}: that name is for a file of settings"
            )
        if not path.is_file() or not path.stat().st_size:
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
        if kind == "study":
            return "score" in read_toml(path, 4_000_000)
        if kind == "table of predictions":
            return _has_predictions(path)
    return False


def _has_predictions(path: Path) -> bool:
    from fedcredal.tables.columns import Columns
    from fedcredal.tables.predictions import FIRST_COLUMNS
    from fedcredal.tables.table import open_table

    header = open_table(path, columns=Columns(header_line=1)).header
    return any(
        first.endswith(pair[0]) and second == first.removesuffix(pair[0]) + pair[1]
        for first, second in pairwise(header[1:])
        for pair in FIRST_COLUMNS
    )

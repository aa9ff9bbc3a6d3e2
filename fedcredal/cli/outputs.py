"""Checks that an output path will not destroy something of value."""

import re
from collections.abc import Sequence
from pathlib import Path

from fedcredal.errors import InputError

_KIND = re.compile(rb'"format": *"fedcredal-(release|predictor)"|^(SQLite) format 3')


def check_output(path: Path, kind: str, inputs: Sequence[Path]) -> None:
    """Refuse to write a `kind` over an input, a ledger, or a file of another kind."""
    try:
        for other in inputs:
            same_file = path.exists() and other.exists() and path.samefile(other)
            if same_file or path.resolve() == other.resolve():
                raise InputError(f"cannot write {path}: this command also uses that file")
        if not path.is_file():
            return
        with path.open("rb") as file:
            start = file.read(100)
    except (OSError, RuntimeError) as error:
        raise InputError(f"cannot write {path}: {getattr(error, 'strerror', error)}") from None
    found = _KIND.search(start)
    if not found and start and kind in ("release", "predictor"):
        raise InputError(f"cannot write a {kind} to {path}: that would replace some other file")
    if kind != "study" and path.suffix.lower() == ".toml":
        raise InputError(f"cannot write a {kind} to {path}: that would replace a file of settings")
    if found and (held := (found[1] or b"ledger or other database").decode()) != kind:
        raise InputError(f"cannot write a {kind} to {path}: that would replace a {held}")

"""Writing files whole or not at all, and the JSON envelope of releases and predictors."""

import json
import os
import re
import secrets
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

from fedcredal.errors import InputError
from fedcredal.federation.values import digest

PathLike: TypeAlias = str | os.PathLike[str]

VERSION = 1
MOST_BYTES = 64_000_000
_NUMBER_LIST = re.compile(r"\[\n(?: *(?:[-+.e\d]+|null),?\n)+ *\]")


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """A draft to write, which takes the place of `path` only once it is complete and on disk."""
    target = Path(path).resolve()
    if target.is_dir():
        raise InputError(f"cannot write {path}: it is a folder")
    if target.exists() and not target.is_file():
        raise InputError(f"cannot write {path}: it is not a regular file")
    draft = target.with_name(f".{secrets.token_hex(8)}.part{target.suffix}")
    try:
        draft.touch(mode=target.stat().st_mode & 0o777 if target.exists() else 0o666)
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        draft.replace(target)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: PathLike, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")


def read_text(path: PathLike, most_bytes: int = MOST_BYTES) -> str:
    try:
        if Path(path).stat().st_size > most_bytes:
            raise InputError(f"{path} is too large: the limit is {most_bytes:,} bytes")
        with Path(path).open(encoding="utf-8-sig") as file:
            return file.read(most_bytes + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"cannot read {path}: it is not UTF-8 text") from None


def read_toml(path: PathLike, most_bytes: int = 1_000_000) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path, most_bytes))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None


def sealed(kind: str, content: dict[str, Any]) -> str:
    """Indented JSON that states its format and version, and ends in a checksum."""
    document = {"format": f"fedcredal-{kind}", "version": VERSION, **content}
    text = json.dumps({**document, "checksum": digest(document)}, indent=2)
    text = _NUMBER_LIST.sub(lambda found: f"[{' '.join(found[0][1:-1].split())}]", text)
    if len(text) >= MOST_BYTES:
        raise InputError(f"the {kind} would pass the limit of {MOST_BYTES:,} bytes. Set `levels`")
    return text + "\n"


def unsealed(text: str, source: str, *kinds: str) -> tuple[str, dict[str, Any]]:
    """The kind and content of a sealed document, which must be one of `kinds`."""
    wanted = " or ".join(kinds)
    if len(text) > MOST_BYTES:
        raise InputError(f"{source} is too large: the limit is {MOST_BYTES:,} bytes")
    try:
        document = json.loads(text)
        checksum = document.pop("checksum", None) if isinstance(document, dict) else None
        intact = checksum == digest(document)
    except (ValueError, RecursionError):
        raise InputError(
            f"{source} is not complete JSON: it is truncated or damaged, or is not a {wanted}"
        ) from None
    found = document.pop("format", None) if isinstance(document, dict) else None
    if found not in ("fedcredal-release", "fedcredal-predictor"):
        raise InputError(f"{source} is not a fedcredal {wanted}")
    if (kind := found.removeprefix("fedcredal-")) not in kinds:
        raise InputError(f"{source} is a {kind}, not a {wanted}")
    version = document.pop("version", None)
    if isinstance(version, int) and version > VERSION:
        raise InputError(
            f"{source} has format version {version}, which is newer than this fedcredal reads "
            f"({VERSION}). Upgrade fedcredal"
        )
    if version != VERSION or not intact:
        raise InputError(
            f"{source} does not match its checksum: it was edited or damaged. Get a fresh copy"
        )
    return kind, document

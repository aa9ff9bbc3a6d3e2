"""Small text files, files that are written whole or not at all, and SQLite files of secrets."""

import errno
import os
import shutil
import socket
import sqlite3
import tempfile
import tomllib
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

from fedcredal.errors import InputError

PathLike: TypeAlias = str | os.PathLike[str]

_DRAFTS = f".fedcredal-draft-{zlib.crc32(socket.gethostname().encode()):x}-"

_WAIT_SECONDS = 120
_NO_LINKS = (
    "its disk has no hard links, as on FAT and on many network shares. Keep it on a local disk"
)


@contextmanager
def draft_for(target: Path) -> Iterator[Path]:
    """A path beside `target`, in a folder that only this user can open, and that is removed."""
    _remove_abandoned_drafts(target.parent)
    with tempfile.TemporaryDirectory(prefix=f"{_DRAFTS}{os.getpid()}-", dir=target.parent) as name:
        yield Path(name, "draft" + "".join(target.suffixes[-2:]))


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """A draft to write, which takes the place of `path` only once it is complete and on disk."""
    target = Path(path).resolve()
    if target.is_dir():
        raise InputError(f"cannot write {path}: it is a folder")
    if target.exists() and not target.is_file():
        raise InputError(f"cannot write {path}: it is not a regular file")
    try:
        with draft_for(target) as draft:
            draft.touch(mode=target.stat().st_mode & 0o777 if target.exists() else 0o666)
            yield draft
            with draft.open("rb+") as written:
                os.fsync(written.fileno())
            draft.replace(target)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from error


@cache
def _remove_abandoned_drafts(folder: Path) -> None:
    """Remove the drafts of processes that were killed before they could do so."""
    for drafts in folder.glob(f"{_DRAFTS}*"):
        import psutil

        with suppress(ValueError):
            if not psutil.pid_exists(int(drafts.name.removeprefix(_DRAFTS).partition("-")[0])):
                shutil.rmtree(drafts, ignore_errors=True)


def write_text(path: PathLike, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")


def read_text(path: PathLike, most_bytes: int) -> str:
    try:
        if (size := Path(path).stat().st_size) > most_bytes:
            raise InputError(f"{path} is too large: the limit is {most_bytes:,} bytes")
        with Path(path).open(encoding="utf-8-sig") as file:
            return file.read(size or min(most_bytes, 2**26))  # A pipe has no size.
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"cannot read {path}: it is not UTF-8 text") from None


def read_toml(path: PathLike, most_bytes: int = 1_000_000) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path, most_bytes))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None


def create(path: Path, fill: Callable[[sqlite3.Connection], None]) -> bool:
    """Make a whole SQLite file that only this user can open. False means that one exists."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with draft_for(path.resolve()) as draft:
        draft.touch(mode=0o600)
        with transaction(draft, write=True) as database:
            fill(database)
        try:
            os.link(draft, path.resolve())
        except FileExistsError:
            return False
        except OSError as error:
            if error.errno in (errno.EPERM, errno.ENOTSUP, errno.ENOSYS, errno.EINVAL):
                raise OSError(_NO_LINKS) from None
            raise
    return True


@contextmanager
def transaction(path: Path, *, write: bool) -> Iterator[sqlite3.Connection]:
    """A transaction that ends on disk or does not happen at all. A writer excludes others."""
    address = f"{path.as_uri()}?mode=rw"
    connection = sqlite3.connect(address, timeout=_WAIT_SECONDS, isolation_level=None, uri=True)
    with closing(connection) as database:
        database.execute("PRAGMA synchronous = EXTRA")
        database.execute("PRAGMA fullfsync = ON")  # On macOS, fsync alone stops at the cache.
        database.execute("BEGIN IMMEDIATE" if write else "BEGIN")
        yield database
        database.execute("COMMIT" if write else "ROLLBACK")


@contextmanager
def reporting(subject: str, advice: str = "") -> Iterator[None]:
    """Turn a failure of the disk or of SQLite into an InputError that names the file."""
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"cannot use {subject}: {reason}{advice}") from error

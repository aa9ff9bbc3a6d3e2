"""SQLite files that hold secrets, and that must not forget what they have recorded."""

import errno
import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from fedcredal.errors import InputError
from fedcredal.files import draft_for

_WAIT_SECONDS = 120
_NO_LINKS = (
    "its disk has no hard links, as on FAT and on many network shares. Keep it on a local disk"
)


def create(path: Path, fill: Callable[[sqlite3.Connection], None]) -> bool:
    """Make a file that only this user can open, unless there is one. It appears whole."""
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
    """It is on disk when the block ends, or has not happened at all. A writer excludes others."""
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

"""The ledger's SQLite file. Each use is one transaction, which excludes all other writers."""

import hashlib
import os
import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, fields
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np

from fedcredal.errors import InputError
from fedcredal.files import draft_for
from fedcredal.inputs.values import composed
from fedcredal.site.budget import Budget
from fedcredal.site.digests import Keys
from fedcredal.site.parts import Part
from fedcredal.study.release import Release

VERSION = 2
_APPLICATION = int.from_bytes(b"fcrl")
_WAIT_SECONDS = 120
_MISSING = "it is missing, and a new one would forget what was spent. Put it back"
_ENTRIES = """entries (
    time TEXT NOT NULL, site TEXT NOT NULL, study TEXT NOT NULL, study_name TEXT, epsilon TEXT,
    delta TEXT, budget TEXT, rows_digest TEXT NOT NULL, table_digest TEXT NOT NULL,
    release_json TEXT NOT NULL, kind TEXT NOT NULL DEFAULT 'release', cohort TEXT, model TEXT,
    ordering TEXT, start INTEGER NOT NULL DEFAULT 0, stop INTEGER NOT NULL DEFAULT 1,
    content_digest TEXT, held_digest TEXT, row_keys BLOB, person_keys BLOB)"""
_VERSION_1_COLUMNS = (
    "time, site, study, study_name, epsilon, delta, budget, rows_digest, table_digest, release_json"
)

Kind = Literal["release", "survey", "recheck"]


@dataclass(frozen=True)
class LedgerEntry:
    """One thing that was released, and what it cost (None if it was not private).

    `study` is a fingerprint: for a recheck, the predictor's. The digests are of the scores that
    were used, of all the table's scores, of the table's rows, and of the rows held back.
    """

    time: str
    site: str
    study: str
    study_name: str | None
    epsilon: Decimal | None
    delta: Decimal | None
    budget: str | None
    rows_digest: str = field(repr=False)
    table_digest: str = field(repr=False)
    release_json: str = field(repr=False)
    kind: Kind
    cohort: str | None
    model: str | None
    ordering: str | None = field(repr=False)
    start: int = field(repr=False)
    stop: int = field(repr=False)
    content_digest: str | None = field(repr=False)
    held_digest: str | None = field(repr=False)
    number: int = field(default=0, repr=False)

    @cached_property
    def release(self) -> Release:
        return Release.from_json(self.release_json, "the release stored in the ledger")

    @property
    def cost(self) -> Budget | None:
        return None if self.epsilon is None else Budget(self.epsilon, self.delta or Decimal(0))

    @property
    def part(self) -> Part:
        return Part(self.ordering, self.start, self.stop)

    @property
    def digests(self) -> set[str]:
        return {self.rows_digest, self.table_digest, self.content_digest or self.rows_digest}

    def is_of(self, kind: Kind, site: str, cohort: str | None) -> bool:
        return (self.kind, self.site) == (kind, site) and self.is_in(cohort)

    def is_in(self, cohort: str | None) -> bool:
        return (self.cohort or "").casefold() == (cohort or "").casefold()


_COLUMNS = [column.name for column in fields(LedgerEntry)][:-1]


@dataclass(frozen=True)
class LedgerFile:
    """One that is not `lasting` is empty, and is thrown away."""

    database: sqlite3.Connection
    lasting: bool

    @cached_property
    def secret(self) -> bytes:
        return self.database.execute("SELECT value FROM secret").fetchone()[0]

    @property
    def identity(self) -> str:
        """Tells this ledger from any other, and gives nothing away."""
        return hashlib.sha256(b"identity" + self.secret).hexdigest()[:16]

    def entries(self) -> list[LedgerEntry]:
        query = f"SELECT {', '.join(_COLUMNS)}, rowid FROM entries ORDER BY rowid"
        return [
            LedgerEntry(
                time, composed(site), study, name, e and Decimal(e), d and Decimal(d), *rest
            )
            for time, site, study, name, e, d, *rest in self.database.execute(query)
        ]

    def keys(self, entry: LedgerEntry) -> tuple[Keys, Keys]:
        """The sketch of the rows that the entry used, and the keys of their people."""
        query = "SELECT row_keys, person_keys FROM entries WHERE rowid = ?"
        rows, people = self.database.execute(query, [entry.number]).fetchone()
        return np.frombuffer(rows or b"", "<u8"), np.frombuffer(people or b"", "<u8")

    def add(self, entry: LedgerEntry, rows: Keys, people: Keys) -> None:
        values = [getattr(entry, column) for column in _COLUMNS]
        values = [str(value) if isinstance(value, Decimal) else value for value in values]
        values += [keys.astype("<u8").tobytes() for keys in (rows, people)]
        self.database.execute(
            f"INSERT INTO entries VALUES ({', '.join('?' * len(values))})", values
        )


def create(path: Path) -> None:
    """Start a ledger, unless there is one. It appears whole, so an empty file is never a ledger."""
    with _reporting(path):
        if path.exists():
            return
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with draft_for(path.resolve()) as draft:
            draft.touch(mode=0o600)
            with closing(sqlite3.connect(draft, isolation_level=None)) as database:
                _start(database)
            with suppress(FileExistsError):
                os.link(draft, path.resolve())


@contextmanager
def opened(path: Path | None, *, write: bool) -> Iterator[LedgerFile]:
    """A transaction, which is on disk when the block ends, or has not happened at all.

    With no path it is on an empty ledger, which is then thrown away.
    """
    with _reporting(path):
        if path and not path.is_file():
            raise OSError("it is not a regular file" if path.exists() else _MISSING)
        address = f"{path.as_uri()}?mode=rw" if path else ":memory:"
        connection = sqlite3.connect(address, _WAIT_SECONDS, isolation_level=None, uri=True)
        with closing(connection) as database:
            if not path:
                _start(database)
            database.execute("PRAGMA synchronous = EXTRA")
            database.execute("PRAGMA fullfsync = ON")  # On macOS, fsync alone stops at the cache.
            database.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            _check_and_migrate(database, path, write)
            yield LedgerFile(database, path is not None)
            database.execute("COMMIT" if write else "ROLLBACK")


@contextmanager
def _reporting(path: Path | None) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"cannot use the ledger {path}: {reason}. Nothing was released") from error


def _start(database: sqlite3.Connection) -> None:
    database.execute("BEGIN")
    database.execute("CREATE TABLE secret (value BLOB NOT NULL)")
    database.execute(f"CREATE TABLE {_ENTRIES}")
    database.execute("INSERT INTO secret VALUES (?)", [secrets.token_bytes(32)])
    database.execute(f"PRAGMA application_id = {_APPLICATION}")
    database.execute(f"PRAGMA user_version = {VERSION}")
    database.execute("COMMIT")


def _check_and_migrate(database: sqlite3.Connection, path: Path | None, write: bool) -> None:
    application, version, changes = (
        database.execute(f"PRAGMA {name}").fetchone()[0]
        for name in ("application_id", "user_version", "schema_version")
    )
    if (application, changes) == (0, 0):
        raise OSError(
            "the file is empty. Restore it, or if nothing was ever released with it, delete it"
        )
    if application != _APPLICATION:
        raise InputError(f"{path} is not a fedcredal ledger")
    if version > VERSION:
        raise InputError(f"the ledger {path} was written by a newer fedcredal. Upgrade fedcredal")
    if version == 1:  # A reader gets a copy, and leaves the file as it is.
        database.execute(f"CREATE {'TABLE' if write else 'TEMP TABLE'} {_ENTRIES}")
        database.execute(
            f"INSERT INTO entries ({_VERSION_1_COLUMNS}) "
            f"SELECT {_VERSION_1_COLUMNS} FROM releases ORDER BY rowid"
        )
        if write:
            database.execute("DROP TABLE releases")
            database.execute(f"PRAGMA user_version = {VERSION}")

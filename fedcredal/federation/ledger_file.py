"""The ledger's SQLite file. Each use is one transaction, which excludes all other writers."""

import hmac
import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, fields
from decimal import Decimal
from pathlib import Path

import numpy as np

from fedcredal.errors import InputError
from fedcredal.federation.budget import Budget
from fedcredal.federation.releases import Release
from fedcredal.federation.sample import Sample

VERSION = 1
_APPLICATION = int.from_bytes(b"fcrl")
_WAIT_SECONDS = 120
_TABLES = (
    "secret (value BLOB NOT NULL)",
    """releases (
        time TEXT NOT NULL, site TEXT NOT NULL, study TEXT NOT NULL, study_name TEXT,
        epsilon TEXT, delta TEXT, budget TEXT, rows_digest TEXT NOT NULL,
        table_digest TEXT NOT NULL, release_json TEXT NOT NULL, UNIQUE (study, site))""",
)


@dataclass(frozen=True)
class Entry:
    """One release, and what it cost. `epsilon` and `delta` are None if it was not private."""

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

    @property
    def release(self) -> Release:
        return Release.from_json(self.release_json, "the release stored in the ledger")

    @property
    def cost(self) -> Budget | None:
        return None if self.epsilon is None else Budget(self.epsilon, self.delta or Decimal(0))

    @property
    def digests(self) -> set[str]:
        return {self.rows_digest, self.table_digest}


@dataclass(frozen=True)
class LedgerFile:
    database: sqlite3.Connection

    def secret(self) -> bytes:
        return self.database.execute("SELECT value FROM secret").fetchone()[0]

    def digest(self, sample: Sample) -> str:
        """A keyed hash of the scores and who shares them, whatever the order of the rows.

        Single precision hides the last digits, which file formats round differently.
        """
        with np.errstate(over="ignore"):
            columns = (sample.values.astype(np.float32) + 0).reshape(len(sample.values), -1).T
        keys = np.zeros(len(sample.values), dtype=np.uint64)
        for column in columns:
            keys += column.view(np.uint32)
            for _ in range(2):  # Mix the bits, so that sums of different rows do not coincide.
                keys *= np.uint64(0x9E3779B97F4A7C15)
                keys ^= keys >> np.uint64(31)
        if sample.people is not None:
            rows, keys = keys + np.uint64(1), np.zeros(sample.size, dtype=np.uint64)
            np.add.at(keys, sample.people, rows)
        return hmac.digest(self.secret(), np.sort(keys).astype("<u8").tobytes(), "sha256").hex()

    def entries(self) -> list[Entry]:
        return [
            Entry(*row[:4], *(cost and Decimal(cost) for cost in row[4:6]), *row[6:])
            for row in self.database.execute("SELECT * FROM releases ORDER BY rowid")
        ]

    def add(self, entry: Entry) -> None:
        values = [getattr(entry, column.name) for column in fields(entry)]
        self.database.execute(
            f"INSERT INTO releases VALUES ({', '.join('?' * len(values))})",
            [None if value is None else str(value) for value in values],
        )


@contextmanager
def opened(path: Path, *, write: bool) -> Iterator[LedgerFile]:
    """A transaction, which is on disk when the block ends, or has not happened at all."""
    try:
        if path.exists() and not path.is_file():
            raise OSError("it is not a regular file")
        if write and not path.exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.touch(mode=0o600)
        with closing(sqlite3.connect(path, _WAIT_SECONDS, isolation_level=None)) as database:
            database.execute("PRAGMA synchronous = EXTRA")
            database.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            _check_or_start(database, path, write)
            yield LedgerFile(database)
            database.execute("COMMIT" if write else "ROLLBACK")
    except (OSError, sqlite3.Error) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"cannot use the ledger {path}: {reason}. Nothing was released") from error


def _check_or_start(database: sqlite3.Connection, path: Path, write: bool) -> None:
    application, version, changes = (
        database.execute(f"PRAGMA {name}").fetchone()[0]
        for name in ("application_id", "user_version", "schema_version")
    )
    if (application, changes) == (0, 0):
        for table in _TABLES:  # A reader of an empty file must not compete for the write lock.
            database.execute(f"CREATE {'TABLE' if write else 'TEMP TABLE'} {table}")
        database.execute("INSERT INTO secret VALUES (?)", [secrets.token_bytes(32)])
        if write:
            path.chmod(0o600)
            database.execute(f"PRAGMA application_id = {_APPLICATION}")
            database.execute(f"PRAGMA user_version = {VERSION}")
    elif application != _APPLICATION:
        raise InputError(f"{path} is not a fedcredal ledger")
    elif version > VERSION:
        raise InputError(f"the ledger {path} was written by a newer fedcredal. Upgrade fedcredal")

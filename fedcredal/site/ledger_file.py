"""The ledger's SQLite file. Each use is one transaction, which excludes all other writers."""

import hashlib
import json
import secrets
import sqlite3
from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass, fields
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from fedcredal import databases
from fedcredal.errors import InputError
from fedcredal.inputs.values import composed
from fedcredal.site.ledger_entry import LedgerEntry
from fedcredal.site.person_column import PersonColumn
from fedcredal.stored.ledgers import VERSION, migrated
from fedcredal.types import Keys

_APPLICATION = int.from_bytes(b"fcrl")
_MISSING = "it is missing, and a new one would forget what was spent. Put it back"
_COLUMNS = [column.name for column in fields(LedgerEntry)][:-1]


@dataclass(frozen=True)
class LedgerFile:
    """An open ledger.

    It has entries, arrays of keys that an entry or a split owns, and each site's person columns.
    """

    database: sqlite3.Connection

    @cached_property
    def secret(self) -> bytes:
        return self.database.execute("SELECT value FROM secret").fetchone()[0]

    @property
    def identity(self) -> str:
        """A name that tells this ledger from any other, and gives nothing away."""
        return hashlib.sha256(b"identity" + self.secret).hexdigest()[:16]

    def entries(self) -> list[LedgerEntry]:
        query = f"SELECT {', '.join(_COLUMNS)}, rowid FROM entries ORDER BY rowid"
        return [
            _entry(dict(zip([*_COLUMNS, "number"], values, strict=True)))
            for values in self.database.execute(query)
        ]

    def arrays(self, owner: int | str, name: str = "%") -> dict[str, Keys]:
        query = "SELECT name, value FROM arrays WHERE owner = ? AND name LIKE ?"
        found = self.database.execute(query, [str(owner), name])
        return {name: np.frombuffer(value, "<u8") for name, value in found}

    def add(self, entry: LedgerEntry, arrays: Mapping[str, Keys]) -> None:
        values = [getattr(entry, column) for column in _COLUMNS]
        values = [str(value) if isinstance(value, Decimal) else value for value in values]
        marks = ", ".join("?" * len(values))
        query = f"INSERT INTO entries ({', '.join(_COLUMNS)}) VALUES ({marks})"
        self.keep(self.database.execute(query, values).lastrowid or 0, arrays)

    def keep(self, owner: int | str, arrays: Mapping[str, Keys]) -> None:
        for name, keys in arrays.items():
            values = [str(owner), name, keys.astype("<u8", copy=False).tobytes()]
            self.database.execute("INSERT INTO arrays VALUES (?, ?, ?)", values)

    def person_columns(self, sites: Collection[str]) -> list[tuple[PersonColumn, bool]]:
        """What was said at these sites, oldest first.

        The flag is the operator's word that a column holds all the site's earlier identifiers.
        """
        names = {site.casefold() for site in sites}
        query = "SELECT site, header, others, same FROM person_columns ORDER BY rowid"
        return [
            (PersonColumn(header, frozenset(json.loads(others))), bool(same))
            for site, header, others, same in self.database.execute(query)
            if site.casefold() in names
        ]

    def add_person_column(self, site: str, column: PersonColumn, *, same: bool = False) -> None:
        values = [site, column.header, json.dumps(sorted(column.others)), same]
        self.database.execute("INSERT INTO person_columns VALUES (datetime(), ?, ?, ?, ?)", values)


def create(path: Path) -> None:
    """Start a ledger, unless there is one. It appears whole, so an empty file is never a ledger."""

    def fill(database: sqlite3.Connection) -> None:
        database.execute("CREATE TABLE secret (value BLOB NOT NULL)")
        database.execute("INSERT INTO secret VALUES (?)", [secrets.token_bytes(32)])
        database.execute(f"PRAGMA application_id = {_APPLICATION}")
        migrated(database, 0)

    with _reporting(path):
        if not path.exists():
            databases.create(path, fill)


@contextmanager
def opened(path: Path, *, write: bool) -> Iterator[LedgerFile]:
    """A transaction, which is on disk when the block ends, or has not happened at all."""
    with _reporting(path):
        if not path.is_file():
            raise OSError("it is not a regular file" if path.exists() else _MISSING)
        with databases.transaction(path, write=write) as database:
            version = _version(database, path)
            if write or version == VERSION:
                yield LedgerFile(migrated(database, version))
            else:  # A reader gets a copy, and leaves the file as it is.
                with closing(sqlite3.connect(":memory:", isolation_level=None)) as copy:
                    database.backup(copy)
                    yield LedgerFile(migrated(copy, version))


def _reporting(path: Path) -> AbstractContextManager[None]:
    return databases.reporting(f"the ledger {path}", ". Nothing was released")


def _entry(values: dict[str, Any]) -> LedgerEntry:
    values |= {key: values[key] and Decimal(values[key]) for key in ("epsilon", "delta")}
    values |= {
        column.name: bool(values[column.name])
        for column in fields(LedgerEntry)
        if column.type is bool
    }
    values["site"] = composed(values["site"])
    return LedgerEntry(**values)


def _version(database: sqlite3.Connection, path: Path) -> int:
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
    return version

"""The ledger's SQLite file, its entries, and the exact amounts of privacy loss that they record.

Each use of the file is one transaction, which excludes all other writers.
"""

import hashlib
import json
import secrets
import sqlite3
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass, field, fields
from decimal import Context, Decimal, InvalidOperation
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from fedcredal.data import files
from fedcredal.data.values import composed
from fedcredal.errors import InputError
from fedcredal.site.rows import PersonColumn
from fedcredal.stored.migrations import VERSION, migrated
from fedcredal.study.release import Release
from fedcredal.types import Keys

Kind = Literal["release", "survey", "recheck"]

_APPLICATION = int.from_bytes(b"fcrl")
_MISSING = "it is missing, and a new one would forget what was spent. Put it back"
# Enough digits to add any floats exactly.
_EXACT = Context(prec=1000)


class Budget(NamedTuple):
    """An amount of privacy loss, in exact decimals: a cost, a total or a limit."""

    epsilon: Decimal
    delta: Decimal

    @classmethod
    def of(cls, given: Any) -> "Budget":
        """Read epsilon, (epsilon, delta) or "epsilon,delta". Delta defaults to 1e-5."""
        parts = given.split(",") if isinstance(given, str) else given
        parts = list(parts) if isinstance(parts, Iterable) else [parts]
        try:
            # To 15 digits, 0.7 + 0.1 is the 0.8 that was meant.
            typed = [f"{part:.15g}" if isinstance(part, float) else str(part) for part in parts]
            epsilon, delta = [*map(Decimal, typed), FIRST_RELEASE.delta][:2]
            if len(parts) <= 2 and 0 < epsilon < 10**9 and 0 <= delta < 1:
                return cls(epsilon, delta)
        except (InvalidOperation, ValueError):
            pass
        raise InputError(
            "a budget is a positive epsilon, and optionally a delta below 1, such as 2 or "
            f"0.5,1e-5; not {given!r:.60}"
        )

    @classmethod
    def total(cls, costs: "Iterable[Budget | None]") -> "Budget":
        """The sum of the costs. A release that is not private has none."""
        total = cls(Decimal(0), Decimal(0))
        for cost in filter(None, costs):
            total = cls(*map(_EXACT.add, total, cost))
        return total

    def within(self, limit: "Budget") -> bool:
        return self.epsilon <= limit.epsilon and self.delta <= limit.delta

    def spelled(self) -> tuple[str, str]:
        """Epsilon and delta with every digit, and no trailing zeros."""
        delta = self.delta.normalize(_EXACT)
        return f"{self.epsilon.normalize(_EXACT):f}", f"{delta:e}" if delta else "0"

    def __str__(self) -> str:
        return "epsilon = {}, delta = {}".format(*self.spelled())


FIRST_RELEASE = Budget(Decimal(4), Decimal("1e-5"))
"""The most that a site's one release may cost if its ledger has no budget."""


@dataclass(frozen=True, kw_only=True)
class LedgerEntry:
    """A release, survey or recheck that was made, and its cost (None if it was not private).

    `study` is a fingerprint: for a recheck, the predictor's. `identified` says that every unit of
    the table had an identifier. `digest` and `marks` are the table's.

    The rest describe entries from older ledgers. `held_digest` is of the rows that were held back.
    `is_guessed` says that nobody may have named the column of identifiers, `keeps_zeros` that they
    were hashed with their leading zeros, and `knows_share` that `start` counts the held-back units.
    """

    time: str
    site: str
    study: str
    study_name: str | None
    epsilon: Decimal | None
    delta: Decimal | None
    budget: str | None
    release_json: str = field(repr=False)
    kind: Kind = "release"
    cohort: str | None = None
    model: str | None = None
    split: str | None = field(default=None, repr=False)
    start: int = field(default=0, repr=False)
    stop: int = field(default=1, repr=False)
    identified: bool = False
    digest: str | None = field(default=None, repr=False)
    marks: str = field(default="", repr=False)
    held_digest: str | None = field(default=None, repr=False)
    is_guessed: bool = field(default=False, repr=False)
    keeps_zeros: bool = field(default=False, repr=False)
    knows_share: bool = field(default=True, repr=False)
    number: int = field(default=0, repr=False)

    @cached_property
    def release(self) -> Release:
        return Release.from_json(self.release_json, "the release stored in the ledger")

    @property
    def cost(self) -> Budget | None:
        return None if self.epsilon is None else Budget(self.epsilon, self.delta or Decimal(0))

    def is_of(self, kind: Kind, site: str, cohort: str | None) -> bool:
        return (self.kind, self.site) == (kind, site) and self.is_in(cohort)

    def is_in(self, cohort: str | None) -> bool:
        return (self.cohort or "").casefold() == (cohort or "").casefold()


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
        files.create(path, fill)


@contextmanager
def opened(path: Path, *, write: bool) -> Iterator[LedgerFile]:
    """A transaction, which is on disk when the block ends, or has not happened at all."""
    with _reporting(path):
        if not path.is_file():
            raise OSError("it is not a regular file" if path.exists() else _MISSING)
        with files.transaction(path, write=write) as database:
            version = _version(database, path)
            if write or version == VERSION:
                yield LedgerFile(migrated(database, version))
            else:  # A reader gets a copy, and leaves the file as it is.
                with closing(sqlite3.connect(":memory:", isolation_level=None)) as copy:
                    database.backup(copy)
                    yield LedgerFile(migrated(copy, version))


def _reporting(path: Path) -> AbstractContextManager[None]:
    return files.reporting(f"the ledger {path}", ". Nothing was released")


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

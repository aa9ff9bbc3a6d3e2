"""The ledger's tables with their migrations, and how format 1 spelled a study."""

import json
import sqlite3
from collections.abc import Mapping
from typing import Any

import numpy as np

from fedcredal.data.values import composed

# The keys of a study that format 1 spelled in another way when it took the fingerprint.
_NAMES = ("name", "model", "score", "embedding")
SPELLED_KEYS = (*_NAMES, "features", "sites", "alpha", "levels")

# The ledger's format.
VERSION = 4
UNRECORDED = "unrecorded"
"""The `held_digest` of format 1, which kept nothing of the rows that it held back."""
_ENTRIES = """CREATE TABLE entries (
    time, site, study, study_name, epsilon, delta, budget, release_json, kind DEFAULT 'release',
    cohort, model, split, start DEFAULT 0, stop DEFAULT 1, identified, digest, marks, held_digest,
    version
)"""
_TO_VERSION_4 = (
    "CREATE TABLE person_columns (time, site, header, others, same)",
    "ALTER TABLE entries ADD COLUMN is_guessed",
    "ALTER TABLE entries ADD COLUMN keeps_zeros",
    "ALTER TABLE entries ADD COLUMN knows_share",
    "UPDATE entries SET is_guessed = 1, keeps_zeros = (version = 2), knows_share = (version > 1)",
    # A survey of format 2 is found again by its rows, which format 3 could keep under this name.
    "INSERT OR IGNORE INTO arrays SELECT owner, 'rows', value FROM arrays WHERE name = 'surveyed'",
    "PRAGMA user_version = 4",
)


def as_first_spelled(keys: Mapping[str, Any], typed: Mapping[str, Any]) -> dict[str, Any]:
    """A study's `keys`, with names and rates as they were `typed`: not composed, nor rounded."""
    texts = [typed[key] for key in _NAMES if key in typed]
    texts += [*typed.get("features", ()), *typed.get("sites", ())]
    spelling = {composed(text): text for text in (str(text).strip() for text in texts)}
    old = dict(keys) | {key: spelling[keys[key]] for key in _NAMES if key in typed}
    old["alpha"] = float(typed.get("alpha", keys["alpha"]))
    if "levels" in typed:
        old["levels"] = sorted({old["alpha"], *map(float, typed["levels"])})
    if "features" in keys:
        old["features"] = [spelling.get(name, name) for name in keys["features"]]
    if "sites" in keys:
        old["sites"] = {spelling.get(site, site): rows for site, rows in keys["sites"].items()}
    return old


def migrated(database: sqlite3.Connection, version: int) -> sqlite3.Connection:
    """Bring a ledger to today's format. One of version 0 is new, and gets its tables."""
    if version < 3:
        older = _taken(database, "releases" if version == 1 else "entries") if version else []
        database.execute(_ENTRIES)
        database.execute("CREATE TABLE arrays (owner, name, value, PRIMARY KEY (owner, name))")
        for entry in older:
            _convert(database, entry)
    if version < 4:
        for statement in _TO_VERSION_4:
            database.execute(statement)
    return database


def _taken(database: sqlite3.Connection, table: str) -> list[dict[str, Any]]:
    """The rows of a table, which is then dropped."""
    cursor = database.execute(f"SELECT * FROM {table} ORDER BY rowid")
    names = [column[0] for column in cursor.description]
    entries = [dict(zip(names, values, strict=True)) for values in cursor]
    database.execute(f"DROP TABLE {table}")
    return entries


def _convert(database: sqlite3.Connection, entry: dict[str, Any]) -> None:
    """Add an entry of format 1 or 2, and its arrays of keys, each of which has 8 bytes."""
    used, table = entry.pop("rows_digest"), entry.pop("table_digest")
    content, order = entry.pop("content_digest", None), entry.pop("ordering", None)
    rows, people = (entry.pop(name, None) or b"" for name in ("row_keys", "person_keys"))
    if content is None and used != table:
        entry["held_digest"] = UNRECORDED
    entry |= {
        "version": 2 if content else 1,
        "split": order and f"{order} {entry['site']} {content}",
        "digest": None if order and entry["kind"] == "recheck" else content,
        "marks": " ".join(filter(None, [used, table, content])),
        "identified": len(people) // 8 == json.loads(entry["release_json"])["rows"],
    }
    # Identifiers of another type gave another order, so parts that should be apart may not be.
    if order and _is_in_another_part(database, entry, people):
        entry["split"] += " again"
    query = f"INSERT INTO entries ({', '.join(entry)}) VALUES ({', '.join('?' * len(entry))})"
    owner = str(database.execute(query, list(entry.values())).lastrowid)
    arrays = [(owner, "people", people), (owner, "rows", rows)]
    database.executemany("INSERT INTO arrays VALUES (?, ?, ?)", arrays)


def _is_in_another_part(database: sqlite3.Connection, entry: dict[str, Any], people: bytes) -> bool:
    query = """SELECT value FROM entries JOIN arrays ON owner = CAST(entries.rowid AS TEXT)
        WHERE name = 'people' AND split = :split AND (:stop <= start OR stop <= :start)"""
    others = b"".join(value for [value] in database.execute(query, entry))
    return bool(np.isin(np.frombuffer(people, "<u8"), np.frombuffer(others, "<u8")).any())

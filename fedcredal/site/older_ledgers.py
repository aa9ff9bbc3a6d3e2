"""The entries of ledgers at format version 1 and 2, in today's form."""

import json
import sqlite3
from collections.abc import Iterator
from typing import Any

import numpy as np

from fedcredal.types import Keys

UNRECORDED = "unrecorded"
"""The `held_digest` of format 1, which kept nothing of the rows that it held back."""


def taken_from(
    database: sqlite3.Connection, version: int
) -> Iterator[tuple[dict[str, Any], dict[str, Keys]]]:
    """Each entry's fields, and its keys. Their old table is dropped at once."""
    table = "releases" if version == 1 else "entries"
    cursor = database.execute(f"SELECT * FROM {table} ORDER BY rowid")
    names = [column[0] for column in cursor.description]
    entries = [dict(zip(names, values, strict=True)) for values in cursor]
    database.execute(f"DROP TABLE {table}")
    return _converted(entries)


def _converted(entries: list[dict[str, Any]]) -> Iterator[tuple[dict[str, Any], dict[str, Keys]]]:
    earlier: list[tuple[dict[str, Any], Keys]] = []
    for entry in entries:
        used, table = entry.pop("rows_digest"), entry.pop("table_digest")
        content, order = entry.pop("content_digest", None), entry.pop("ordering", None)
        rows, people = (
            np.frombuffer(entry.pop(name, None) or b"", "<u8")
            for name in ("row_keys", "person_keys")
        )
        arrays = {"people": people, "rows": rows}
        if entry.get("kind") == "survey":
            arrays["surveyed"] = rows
        if content is None and used != table:
            entry["held_digest"] = UNRECORDED
        entry |= {
            "version": 2 if content else 1,
            "split": order and f"{order} {entry['site']} {content}",
            "digest": None if order and entry["kind"] == "recheck" else content,
            "marks": " ".join(filter(None, [used, table, content])),
            "identified": len(people) == json.loads(entry["release_json"])["rows"],
        }
        # Identifiers of another type gave another order, so parts that should be apart may not be.
        if order and any(_overlap(entry, people, *other) for other in earlier):
            entry["split"] += " again"
        earlier.append((entry, people))
        yield entry, arrays


def _overlap(entry: dict[str, Any], people: Keys, other: dict[str, Any], theirs: Keys) -> bool:
    if other["split"] != entry["split"]:
        return False
    apart = entry["stop"] <= other["start"] or other["stop"] <= entry["start"]
    return apart and bool(np.isin(people, theirs).any())

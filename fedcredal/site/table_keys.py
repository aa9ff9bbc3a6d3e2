"""A table as keyed hashes: all that a ledger ever sees or keeps of its rows and its people.

The hashes can show that rows were copied from one table to another. To notice none proves nothing.
"""

import hashlib
import hmac
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import bdtrc

from fedcredal.data.names import name_of
from fedcredal.site.rows import SiteRows
from fedcredal.study.study import Study
from fedcredal.types import Bools, Floats, Ints, Keys

NO_KEYS: Keys = np.zeros(0, dtype=np.uint64)
# A ledger keeps the smallest row keys only. They are a random sample of the rows.
MOST_ROW_KEYS = 2**16
# Tables with fewer different rows can be equal by chance.
_TELLING_ROWS = 20
# Rows are hashed so many at a time, to bound the memory that it takes.
_BLOCK_ROWS = 2**15
# The chance that two tables of different rows are said to overlap.
FALSE_ALARM = 1e-6


@dataclass(frozen=True, eq=False, repr=False)
class TableKeys:
    """The keys of a table's units, which are its people if the study says so, and else its rows.

    `spelled` gives the people whom the ledger knows by an identifier with its leading zeros.
    """

    secret: bytes
    study: Study
    rows: SiteRows
    spelled: Callable[[], Keys] = lambda: NO_KEYS

    @property
    def size(self) -> int:
        return self.rows.size

    @cached_property
    def people(self) -> Keys:
        """Each unit's person, or 0 if it has no identifier."""
        if self.rows.identifiers is None:
            return np.zeros(self.size, dtype=np.uint64)
        identifiers = np.asarray(self.rows.identifiers)
        if self.rows.people is not None:
            any_row = np.empty(self.size, dtype=np.int64)
            any_row[self.rows.people] = np.arange(len(self.rows))
            identifiers = identifiers[any_row]
        names = list(map(str, identifiers.tolist()))
        keys = self._hashed(n.lstrip("0") or "0" if n.isdigit() else n for n in names)
        if len(known := self.spelled()):
            as_spelled = self._hashed(names)
            keys = np.where(np.isin(as_spelled, known), as_spelled, keys)
        return np.where(keys == self._hashed([""]), np.uint64(0), keys)

    @cached_property
    def named(self) -> Keys:
        """The people who have an identifier, sorted."""
        return np.sort(self.people[self.people != 0])

    @cached_property
    def row_keys(self) -> Keys:
        """Each row's outputs and label, to seven digits, which no file format rounds away."""
        return self._keys(_single)

    @cached_property
    def digests(self) -> tuple[str, str]:
        """Of the whole table in any order: without its rows' groups, and with them."""
        plain = self._digest(self.row_keys)
        if self.rows.groups is None:
            return plain, plain
        return plain, self._digest(self._grouped(self.row_keys))

    @cached_property
    def marks(self) -> set[str]:
        """What shows for certain that another table is this one; nothing if chance could."""
        if len(np.unique(self.row_keys[self.sketch])) < _TELLING_ROWS:
            return set()
        return {self.digests[0]}

    @cached_property
    def sketch(self) -> Ints:
        """The rows that have the smallest keys, in the order of those."""
        return smallest(self.row_keys)

    @cached_property
    def contents(self) -> Keys:
        """Each unit's exact outputs, labels and groups."""
        return self._of_units(self._grouped(self._keys(_double)))

    def rows_of(self, units: Bools) -> Bools:
        return units if self.rows.people is None else units[self.rows.people]

    def _keys(self, key_of: Callable[[Floats], Keys]) -> Keys:
        """A key for each row, whatever the score and the order of the classes."""
        names = self.study.scoring.columns or range(self.rows.outputs.shape[1])
        weights = self._hashed(map(name_of, names)) | np.uint64(1)
        keys, task = np.empty(len(self.rows), dtype=np.uint64), self.study.task
        for start in range(0, len(keys), _BLOCK_ROWS):
            block = slice(start, start + _BLOCK_ROWS)
            row = key_of(self.rows.outputs[block]) @ weights
            if self.rows.labels is not None:
                labels: Any = self.rows.labels[block]
                row += _mix(
                    weights[labels] if task.classes else self._folded(key_of(task.known_by(labels)))
                )
            keys[block] = _mix(row)
        return keys

    def _folded(self, keys: Keys) -> Keys:
        """One key for each row, where a row has several labels."""
        if keys.ndim == 1:
            return keys
        keys = keys.reshape(len(keys), -1)
        names = self.study.scoring.columns or range(keys.shape[1])
        return keys @ (self._hashed(f"label {name_of(name)}" for name in names) | np.uint64(1))

    def _grouped(self, keys: Keys) -> Keys:
        return keys if self.rows.groups is None else _mix(keys + self.rows.groups.astype(np.uint64))

    def _of_units(self, keys: Keys) -> Keys:
        if self.rows.people is None:
            return keys
        totals = np.zeros(self.size, dtype=np.uint64)
        np.add.at(totals, self.rows.people, keys + np.uint64(1))
        return totals

    def _digest(self, keys: Keys) -> str:
        keys = _mix(self._of_units(keys).copy())
        return hmac.digest(self.secret, f"{len(keys)} {keys.sum()}".encode(), "sha256").hex()

    def _hashed(self, names: Iterable[str]) -> Keys:
        secret = self.secret
        hashes = [hashlib.blake2b(secret + n.encode(), digest_size=8).digest() for n in names]
        return np.frombuffer(b"".join(hashes), dtype="<u8")


def smallest(keys: Keys) -> Ints:
    """Where the smallest keys stand, in rising order and with their repeats."""
    limit = min(2**64 * 2 * MOST_ROW_KEYS // max(len(keys), 1), 2**64 - 1)
    places = np.flatnonzero(keys <= np.uint64(limit))
    return places[np.argsort(keys[places])[:MOST_ROW_KEYS]]


def among(keys: Keys, known: Keys) -> Bools:
    """Which of the keys are in `known`, which is sorted."""
    if not len(known):
        return np.zeros(len(keys), dtype=bool)
    return known.take(np.searchsorted(known, keys), mode="clip") == keys


def _double(values: Floats) -> Keys:
    return _mix((values + 0.0).view(np.uint64))


def _single(values: Floats) -> Keys:
    with np.errstate(over="ignore"):
        return (values.astype(np.float32) + 0).view(np.uint32).astype(np.uint64)


def _mix(keys: Keys) -> Keys:
    """Scramble the keys in place, so that sums of different rows do not coincide."""
    for _ in range(2):
        keys *= np.uint64(0x9E3779B97F4A7C15)
        keys ^= keys >> np.uint64(31)
    return keys


def copied(table: TableKeys, marks: set[str], rows: Keys, people: Keys = NO_KEYS) -> str | None:
    """In words, what a table shares with an earlier one, which had these marks and this sketch.

    The rows of the sorted `people` are left out: their identifiers account for them.
    """
    sketch, units = table.row_keys[table.sketch], table.rows.people
    if not (table.marks & marks or among(sketch, rows).any()):
        return None
    strangers = np.ones(len(sketch), dtype=bool)
    if len(people):
        strangers = ~among(
            table.people[table.sketch if units is None else units[table.sketch]], people
        )
    if table.marks & marks and strangers.all():
        return "the same rows"
    ends = [keys[-1] for keys in (sketch, rows) if len(keys) == MOST_ROW_KEYS]
    end = min(ends, default=np.uint64(2**64 - 1))
    share = shared_rows(rows[rows < end], sketch[strangers & (sketch < end)])
    return f"about {max(share * strangers.mean(), 0.01):.0%} of the same rows" if share else None


def shared_rows(first: Keys, second: Keys) -> float:
    """The share of the second's keys that are in the first; 0 if chance explains them.

    Coarse outputs make different people's rows equal. If the tables are exchangeable, a value
    that occurs twice is split between them with a known chance, and copied rows are split always.
    """
    if not (len(first) and len(second)):
        return 0.0
    first, second = np.sort(first), np.sort(second)
    values, times = np.unique(np.concatenate([first, second]), return_counts=True)
    pairs = values[times == 2]
    split = np.count_nonzero(among(pairs, first) & among(pairs, second))
    if not split:
        return 0.0
    total = len(first) + len(second)
    chance = 2 * len(first) * len(second) / (total * (total - 1))
    beyond_chance = bdtrc(split - 1, len(pairs), chance) < FALSE_ALARM
    return float(among(second, first).mean()) if beyond_chance else 0.0

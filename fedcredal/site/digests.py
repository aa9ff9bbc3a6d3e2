"""Keyed hashes by which a ledger recognises rows, whatever their order and their file's format."""

import hashlib
import hmac
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtrc

from fedcredal.inputs.names import name_of
from fedcredal.site.rows import Sample, SiteRows
from fedcredal.study.study import Study
from fedcredal.types import Floats, Ints

Keys = NDArray[np.uint64]

# A ledger keeps the smallest keys only. They are a random sample of the rows.
MOST_ROW_KEYS = 2**16
# The chance that two tables of different rows are said to overlap.
FALSE_ALARM = 1e-6
_BLOCK_ROWS = 2**15


@dataclass(frozen=True)
class Hasher:
    secret: bytes

    def scores(self, sample: Sample) -> str:
        """Of the scores, and of who shares them."""
        keys = np.zeros(len(sample.values), dtype=np.uint64)
        for start in range(0, len(keys), _BLOCK_ROWS):
            own = keys[start : start + _BLOCK_ROWS]
            for column in _bits(sample.values[start : start + _BLOCK_ROWS]).reshape(len(own), -1).T:
                own += column
                _mix(own)
        keys = np.sort(_by_person(keys, sample.people)).astype("<u8", copy=False)
        return hmac.digest(self.secret, keys.view(np.uint8).data, "sha256").hex()

    def rows(self, study: Study, rows: SiteRows) -> Keys:
        """A key for each row's outputs and label, whatever the score and the classes' order."""
        names = study.scoring.columns or range(rows.outputs.shape[1])
        weights = self.names(map(name_of, names)) | np.uint64(1)
        keys = np.empty(len(rows), dtype=np.uint64)
        for start in range(0, len(keys), _BLOCK_ROWS):
            block = slice(start, start + _BLOCK_ROWS)
            own = _bits(rows.outputs[block]).astype(np.uint64) @ weights
            if rows.labels is not None:
                labels: Any = rows.labels[block]
                own += _mix(weights[labels] if study.classes else _bits(labels).astype(np.uint64))
            keys[block] = _mix(own)
        return keys

    def content(self, keys: Keys, people: Ints | None) -> str:
        """Of the rows that have these keys, and of who shares them."""
        keys = _mix(_by_person(keys, people).copy())
        return hmac.digest(self.secret, f"{len(keys)} {keys.sum()}".encode(), "sha256").hex()

    def people(self, rows: SiteRows) -> Keys:
        """A key for each person whose identifier is known."""
        known = set(() if rows.identifiers is None else np.asarray(rows.identifiers).tolist())
        return np.sort(self.names(map(str, known - {""})))

    def names(self, names: Any) -> Keys:
        hashes = (hashlib.blake2b(self.secret + n.encode(), digest_size=8).digest() for n in names)
        return np.frombuffer(b"".join(hashes), dtype="<u8")


def sketch(keys: Keys) -> Keys:
    """The smallest keys, with their repeats."""
    if len(keys) > 2 * MOST_ROW_KEYS:
        keys = keys[keys <= np.uint64(2**64 * 2 * MOST_ROW_KEYS // len(keys))]
    return np.sort(keys)[:MOST_ROW_KEYS]


def shared_rows(first: Keys, second: Keys) -> float:
    """The share of the second sketch's rows that are in the first; 0 if chance explains them.

    Coarse outputs make different people's rows equal. If the tables are exchangeable, a value
    that occurs twice is split between them with a known chance, and copied rows are split always.
    """
    if not (len(first) and len(second)):
        return 0.0
    full = [keys[-1] for keys in (first, second) if len(keys) == MOST_ROW_KEYS]
    if full:
        first, second = first[first < min(full)], second[second < min(full)]
    values, times = np.unique(np.concatenate([first, second]), return_counts=True)
    pairs = values[times == 2]
    split = np.count_nonzero(np.isin(pairs, first) & np.isin(pairs, second))
    if not split:
        return 0.0
    total = len(first) + len(second)
    chance = 2 * len(first) * len(second) / (total * (total - 1))
    beyond_chance = bdtrc(split - 1, len(pairs), chance) < FALSE_ALARM
    return float(np.isin(second, first).mean()) if beyond_chance else 0.0


def _bits(values: Floats) -> NDArray[np.uint32]:
    """Single precision hides the last digits, which file formats round differently."""
    with np.errstate(over="ignore"):
        return (values.astype(np.float32) + 0).view(np.uint32)


def _mix(keys: Keys) -> Keys:
    """In place, so that sums of different rows do not coincide."""
    for _ in range(2):
        keys *= np.uint64(0x9E3779B97F4A7C15)
        keys ^= keys >> np.uint64(31)
    return keys


def _by_person(keys: Keys, people: Ints | None) -> Keys:
    if people is None:
        return keys
    totals = np.zeros(int(people.max()) + 1, dtype=np.uint64)
    np.add.at(totals, people, keys + np.uint64(1))
    return totals

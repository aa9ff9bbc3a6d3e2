"""Disjoint parts of a table: units that are held back, that calibrate, and that are surveyed.

Proof: docs/proofs/ledger.md.
"""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fedcredal.conformal.contour import rank
from fedcredal.errors import InputError
from fedcredal.privacy.noise import OpenDPNoise
from fedcredal.site.table_keys import TableKeys
from fedcredal.types import Bools, Ints, Keys

MOST_LOST = 0.02
"""A table is still the one that was split if no more than this share of a part is lost."""


class Part(NamedTuple):
    """The units at the places `start` to `stop` - 1 in the split that is named `split`.

    A whole table needs no split. Held-back units take the first places, and surveyed ones the last.
    """

    split: str | None
    start: int
    stop: int

    def holds(self, places: Ints) -> Bools:
        return (self.start <= places) & (places < self.stop)


@dataclass(frozen=True, eq=False, repr=False)
class Selection:
    """What a query reads: the units that are `used` (None for all), and blanks up to `size`.

    `size` is public. `unknown` counts the units that the split does not have, which are left out.
    `drawn` is a new split, for the ledger to remember. `remedy` says how it could cost less.
    """

    part: Part
    size: int
    used: Bools | None = None
    held: Bools | None = None
    unknown: int = 0
    drawn: "Split | None" = None
    remedy: str | None = None

    @property
    def blanks(self) -> int:
        return 0 if self.used is None else self.size - int(self.used.sum())


@dataclass(frozen=True, eq=False, repr=False)
class Split:
    """The record of a random order: each unit's place, its person, and a key of its exact rows."""

    places: Ints
    people: Keys
    contents: Keys

    @staticmethod
    def new_name() -> str:
        return secrets.token_hex(16)

    @classmethod
    def draw(cls, table: TableKeys) -> "Split":
        return cls(OpenDPNoise().permutation(table.size), table.people, table.contents)

    @classmethod
    def around(cls, table: TableKeys, people: Keys, rows: Keys, size: int) -> "Split | None":
        """A split that ends with the `size` units of a survey of format 2, if all are there.

        That format kept only the surveyed `people` and the keys of their `rows`.
        """
        by_rows = table.rows.people is None and len(rows) == size
        last = (_paired(rows, table.row_keys) if by_rows else _paired(people, table.people))[1]
        if len(last) != size:
            return None
        drawn = cls.draw(table)
        drawn.places[last] += table.size
        return replace(drawn, places=np.argsort(np.argsort(drawn.places)))

    @classmethod
    def of(cls, arrays: Mapping[str, Keys]) -> "Split":
        places = arrays["places"].astype(np.int64)
        people = arrays.get("people", np.zeros(len(places), dtype=np.uint64))
        return cls(places, people, arrays["exact"])

    def arrays(self) -> dict[str, Keys]:
        arrays = {"places": self.places.astype(np.uint64), "exact": self.contents}
        return arrays | ({"people": self.people} if self.people.any() else {})

    def chosen(self, part: Part) -> Selection:
        """A part of a split that was just drawn."""
        return Selection(part, part.stop - part.start, part.holds(self.places), drawn=self)

    def only(self, part: Part) -> "Split":
        within = part.holds(self.places)
        return Split(self.places[within], self.people[within], self.contents[within])

    def select(self, table: TableKeys, part: Part) -> Selection | None:
        """A part's units in the table as it is now, found by their identifiers and exact rows.

        It is None if a unit is gone that had a twin across the part's edge, since the one that is
        left could be either.
        """
        then, now = self.contents, table.contents
        if self.people.any() and table.people.any():
            then, now = then + self.people, now + table.people
        old, new = _paired(then, now)
        within, gone = part.holds(self.places), np.delete(then, old)
        if len(gone) and (np.isin(gone, then[within]) & np.isin(gone, then[~within])).any():
            return None
        places = np.full(table.size, -1)
        places[new] = self.places[old]
        held = Part(part.split, 0, part.start).holds(places)
        unknown = table.size - len(new)
        return Selection(part, part.stop - part.start, part.holds(places), held, unknown)


def held_count(size: int, share: float) -> int:
    """How many of `size` rows or people are held back."""
    if not 0 <= share < 1:
        raise InputError("the share to hold back must be at least 0 and below 1, such as 0.2")
    return rank(share, size - 1)


def _paired(first: Keys, second: Keys) -> tuple[Ints, Ints]:
    """Where equal keys stand in each. Repeats are paired one to one, in the order they come."""
    by_first, by_second = np.argsort(first, kind="stable"), np.argsort(second, kind="stable")
    first, second = first[by_first], second[by_second]
    repeat = np.arange(len(first)) - np.searchsorted(first, first)
    partner = np.searchsorted(second, first) + repeat
    found = partner < np.searchsorted(second, first, side="right")
    return by_first[found], by_second[partner[found]]

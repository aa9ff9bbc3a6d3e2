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

_CONTENTS = ("exact", "single", "rough", "label")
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

    `size` is public. `traced` is false if some units had to be found by what their rows hold, and
    `unknown` ones were not found at all. `drawn` is a new split, for the ledger to remember.
    """

    part: Part
    size: int
    used: Bools | None = None
    held: Bools | None = None
    traced: bool = True
    unknown: int = 0
    drawn: "Split | None" = None

    @property
    def blanks(self) -> int:
        return 0 if self.used is None else self.size - int(self.used.sum())


@dataclass(frozen=True, eq=False, repr=False)
class Split:
    """The record of a random order: each unit's place in it, its person and its `contents`."""

    places: Ints
    people: Keys
    contents: list[Keys]

    @staticmethod
    def new_name() -> str:
        return secrets.token_hex(16)

    @classmethod
    def draw(cls, table: TableKeys) -> "Split":
        return cls(OpenDPNoise().permutation(table.size), table.people, table.contents)

    @classmethod
    def around(cls, table: TableKeys, people: Keys, rows: Keys, size: int) -> "Split | None":
        """A split that ends with these `size` people, or else these rows, if all are there."""
        last = _paired(people, table.people) if len(people) == size else ()
        if not (last and len(last[1]) == size) and table.rows.people is None:
            last = _paired(rows, table.row_keys)
        if not (last and len(last[1]) == size):
            return None
        drawn = cls.draw(table)
        drawn.places[last[1]] += table.size
        return replace(drawn, places=np.argsort(np.argsort(drawn.places)))

    @classmethod
    def of(cls, arrays: Mapping[str, Keys]) -> "Split":
        places = arrays["places"].astype(np.int64)
        people = arrays.get("people", np.zeros(len(places), dtype=np.uint64))
        return cls(places, people, [arrays[name] for name in _CONTENTS])

    def arrays(self) -> dict[str, Keys]:
        arrays = dict(zip(_CONTENTS, self.contents, strict=True))
        arrays["places"] = self.places.astype(np.uint64)
        return arrays | ({"people": self.people} if self.people.any() else {})

    def chosen(self, part: Part) -> Selection:
        """A part of a split that was just drawn."""
        return Selection(part, part.stop - part.start, part.holds(self.places), drawn=self)

    def only(self, part: Part) -> "Split":
        own = part.holds(self.places)
        return Split(self.places[own], self.people[own], [keys[own] for keys in self.contents])

    def select(self, table: TableKeys, part: Part, *, newcomers: bool = False) -> Selection:
        """A part's units in the table as it is now. How many follows from sizes and identifiers.

        With `newcomers`, the part takes in people who are certainly in no other.
        """
        places, own = np.full(table.size, -1), part.holds(self.places)
        old, new, moved = self._by_identifier(table)
        places[new[~moved]] = self.places[old[~moved]]
        size = np.count_nonzero(own[old])
        # The units that identifiers cannot find: those with none, or else all.
        then = np.flatnonzero((self.people == 0) | (not len(old)))
        now = np.flatnonzero((table.people == 0) | (not len(old)))
        self._by_contents(table, then, now, places)
        room = np.clip(len(now) - np.count_nonzero(~own[then]), 0, np.count_nonzero(own[then]))
        used = part.holds(places)
        found = now[used[now]]
        used[found[np.argsort(places[found])[room:]]] = False
        if newcomers and not len(then) and np.count_nonzero(~own[old]) == np.count_nonzero(~own):
            joined = np.delete(np.arange(table.size), new)
            used[joined], size = True, size + len(joined)
        held = Part(part.split, 0, part.start).holds(places)
        traced, unknown = not (len(then) or moved.any()), np.count_nonzero((places < 0) & ~used)
        return Selection(part, int(size + room), used, held, traced, int(unknown))

    def lost_share(self, table: TableKeys, selection: Selection) -> float:
        """The share of a selection that is blank; or where outputs may not count, about that."""
        return selection.blanks / max(selection.size, 1)

    def _by_identifier(self, table: TableKeys) -> tuple[Ints, Ints, Bools]:
        """Match people by identifier, giving their old and new places.

        The third array marks those who now seem to have another's rows. Nobody is matched if most
        identifiers are new, or were dealt out anew, as line numbers are.
        """
        known = np.flatnonzero(self.people)
        old, new = _paired(self.people[known], table.people[: table.size if len(known) else 0])
        old, (rough, labels) = known[old], self.contents[2:]
        changed = labels[old] != table.contents[3][new]
        open_places = np.delete(np.arange(len(labels)), old[~changed])
        moved = changed & np.isin(table.contents[2][new], rough[open_places])
        swapped = len(_paired(labels[open_places], table.contents[3][new[changed]])[0])
        dealt = moved.sum() > MOST_LOST * len(old) or swapped > max(
            0.9 * changed.sum(), len(old) / 4
        )
        if dealt or 2 * len(old) <= min(len(known), len(np.flatnonzero(table.people))):
            return old[:0], new[:0], moved[:0]
        return old, new, moved

    def _by_contents(self, table: TableKeys, then: Ints, now: Ints, places: Ints) -> None:
        """Fill in the `places` of the units `now`, from those of the units `then`."""
        if not (len(then) and len(now)):
            return
        ways = list(zip(self.contents[:3], table.contents[:3], strict=True))
        if np.array_equal(labels := self.contents[3], table.contents[3]):
            # The order was kept, as far as the labels show it: they do not among equal neighbours.
            clear = (labels != np.roll(labels, 1)) & (labels != np.roll(labels, -1))
            lines = np.arange(2, len(labels) + 2, dtype=np.uint64)
            ways.insert(2, (np.where(clear, lines, 0), np.where(clear, lines, 1)))
        _, label, times = np.unique(labels, return_inverse=True, return_counts=True)
        ways.insert(-1, (np.where(times[label] == 1, labels, 0), table.contents[3]))
        for earlier, later in ways:
            old, new = _paired(earlier[then], later[now])
            places[now[new]] = self.places[then[old]]
            then, now = np.delete(then, old), np.delete(now, new)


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

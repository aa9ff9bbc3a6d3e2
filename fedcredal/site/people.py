"""Whose each row is, in a file or a frame.

The site says which column names people. Values never choose it: they can only raise the question.
"""

import json
import shlex
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fedcredal.errors import InputError, RowError
from fedcredal.inputs.names import NO_COLUMN, cell_name, find_columns, listed, name_of
from fedcredal.inputs.person_like import PersonLike
from fedcredal.site.person_column import PersonColumn
from fedcredal.study.layout import Layout
from fedcredal.study.study import Study
from fedcredal.types import Ints


class People(NamedTuple):
    """The `people`, `identifiers` and `person_column` of a site's rows."""

    numbers: Ints | None = None
    identifiers: Any = None
    column: PersonColumn | None = None


class PersonFinder:
    """Reads a table's person column batch by batch, or looks for columns that could be one.

    The columns that are `taken` have another part, though the layout does not know of it.
    """

    def __init__(
        self, layout: Layout, remembered: PersonColumn | None, taken: Sequence[Any] = ()
    ) -> None:
        self._study, self._remembered = layout.study, remembered
        self._unused = {k: cell_name(layout.header[k]) for k in layout.unused(taken)}
        self._denied = layout.roles["person"] == NO_COLUMN
        name = layout.role("person")
        earlier = remembered.header if remembered else NO_COLUMN
        if not (name or self._denied) and self._has(earlier):
            name = earlier
        self.place = None if name is None else layout.place(name)
        """Where the person column stands, if there is one."""
        self._header = "" if self.place is None else cell_name(layout.header[self.place])
        self._parts: list[Any] = []
        if self._denied and self._has(earlier):
            raise InputError(
                f"the ledger knows the site's people by the column {earlier!r}, which these rows "
                f"have. Leave out person={NO_COLUMN}, so that people who return are charged. If "
                "it does not name people after all, keep the option and take it out of the table"
            )
        self._watched = {k: PersonLike() for k in self._open_to_question(earlier)}

    def _has(self, header: str) -> bool:
        return header != NO_COLUMN and bool(find_columns([*self._unused.values()], [header])[0])

    def _open_to_question(self, earlier: str) -> Iterable[int]:
        # The ledger refuses a table that lacks the column which it remembers.
        asks = self._study.private and earlier == NO_COLUMN
        if self.place is not None or not (asks or self._study.unit == "person"):
            return ()
        return self._unused

    def add(self, column_at: Callable[[int], Any], given: Any = None) -> None:
        """Take in a batch of rows. Identifiers that are `given` beside it come first."""
        if given is not None:
            name = getattr(given, "name", None)
            self._header = (name_of(name) if isinstance(name, str) else "") or "person"
            whole = type(given) is np.ndarray and given.dtype.kind in "iu" and given.ndim == 1
            # Whole numbers need no spelling out, which is slow.
            quick = whole and self._study.unit == "person"
            self._parts = [given if quick else _identifiers(self._study, given)]
        elif self.place is not None:
            self._parts.append(_identifiers(self._study, column_at(self.place)))
        else:
            for place, seen in self._watched.items():
                if not seen.is_settled:
                    seen.add(column_at(place))

    def result(self, rows: int) -> People:
        if self._parts:
            if (count := sum(map(len, self._parts))) != rows:
                raise InputError(f"there are {rows:,} rows of outputs but {count:,} persons")
            return _people(self._study, self._parts, self._header)
        candidates = [self._unused[k] for k, seen in self._watched.items() if seen]
        if self._study.unit == "row":
            answered = self._remembered.others if self._remembered else frozenset()
            candidates = [name for name in candidates if name.casefold() not in answered]
            if self._denied:
                answered |= {name.casefold() for name in candidates}
                return People(column=PersonColumn(NO_COLUMN, answered))
        example = candidates[0] if len(candidates) == 1 and candidates[0] else "HEADER"
        shown = listed(candidates) + (
            " ('' is a column with no header)" if "" in candidates else ""
        )
        if self._study.unit == "person":
            found = f" It could be {shown}." if candidates else ""
            raise InputError(
                "the study's unit is 'person', so each row needs its `person`, but no column is "
                f"known to name people.{found} To name it, {_how_to_state(example)}"
            )
        if candidates:
            raise InputError(
                f"does a column name people? The values of {shown} could. Privacy is "
                "counted for each person, so the site must say, and its ledger remembers the "
                f"answer. If one does, {_how_to_state(example)}. If none does, "
                f"{_how_to_state(NO_COLUMN)}"
            )
        said_none = self._remembered and self._remembered.header == NO_COLUMN
        return People(column=self._remembered if said_none else None)


def _identifiers(study: Study, column: Any) -> Any:
    # This imports polars, which is slow, so it waits until there is a column of identifiers.
    from fedcredal.inputs.identifiers import as_cells, identifiers_in

    identifiers = identifiers_in(as_cells(column), cell_name)
    if study.unit == "person" and len(missing := (identifiers == "").arg_true()):
        raise RowError(missing[0], "the person's identifier is missing. Fix or remove the row")
    return identifiers


def _people(study: Study, parts: list[Any], header: str) -> People:
    if isinstance(identifiers := parts[0], np.ndarray):
        return People(
            np.unique(identifiers, return_inverse=True)[1], identifiers, PersonColumn(header)
        )
    import polars as pl

    from fedcredal.inputs.identifiers import any_repeats, numbered

    identifiers = pl.concat(parts)
    if study.unit == "person":
        return People(numbered(identifiers), identifiers, PersonColumn(header))
    if any_repeats(identifiers):
        raise InputError(
            f"{header!r} names the same person in several rows, but the study's unit is 'row', "
            'which does not protect such people. The study needs unit = "person". If the column '
            f"does not name people, {_how_to_state(NO_COLUMN)}"
        )
    return People(None, identifiers, PersonColumn(header))


def _how_to_state(header: str) -> str:
    quoted = json.dumps(header, ensure_ascii=False)
    return (
        f"give --column {shlex.quote(f'person={header}')} (in Python, person={quoted}; in a site "
        f"file, person = {quoted} among the `columns`)"
    )

"""The columns that say whose a row is, whether it is censored, and its model, site and group.

The site says which column names people, and which says that a time is only a lower bound. A header
or a column's values never choose one: they can only raise the question.
"""

import json
import re
import shlex
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from fedcredal.data import arrays
from fedcredal.data.names import (
    MISSING,
    NO_COLUMN,
    cell_name,
    find_columns,
    listed,
    loosely,
    name_of,
)
from fedcredal.data.person_like import PersonLike, distinct
from fedcredal.errors import InputError, RowError
from fedcredal.site.rows import PersonColumn
from fedcredal.study.layout import Layout
from fedcredal.study.study import Study
from fedcredal.types import Coded, Floats, Ints

# Headers that raise the question whether a column is about censoring.
_SUGGESTING = {
    "censored": re.compile(r"(?i)(.*[\W_]|is)?(cnsr|cens|censor(ed|ing)?)([\W_].*)?"),
    "event": re.compile(r"(?i)(.*[\W_]|is)?event([\W_].*)?"),
    "either": re.compile(r"(?i)(os.?|fu.?|vital.?)?stat(us)?"),
}
_TEXT_TYPE = re.compile("(?i)(large_)?str|object|categor|enum|<U")
# A column with more values than this holds identifiers or measurements, and is no longer watched.
_MOST_SITE_NAMES = 2000
_NONE = f'give --column censored={NO_COLUMN} (in Python, censored="{NO_COLUMN}")'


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
    from fedcredal.data.identifiers import as_cells, identifiers_in  # Plain arrays need no polars.

    identifiers = identifiers_in(as_cells(column))
    if study.unit == "person" and len(missing := (identifiers == "").arg_true()):
        raise RowError(missing[0], "the person's identifier is missing. Fix or remove the row")
    return identifiers


def _people(study: Study, parts: list[Any], header: str) -> People:
    if isinstance(identifiers := parts[0], np.ndarray):
        return People(
            np.unique(identifiers, return_inverse=True)[1], identifiers, PersonColumn(header)
        )
    import polars as pl

    from fedcredal.data.identifiers import any_repeats, numbered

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


class SiteWatch:
    """Asks about a column that holds sites' names, in a table that is not known to have any.

    Otherwise the rows of several sites would be released, and paid for, as those of one. A site
    looks only for its own name: a server chooses the study's `sites`, and must not probe with them.
    """

    def __init__(self, layout: Layout, site: str | None, taken: Sequence[Any]) -> None:
        names = map(name_of, [site] if site else layout.study.sites or ())
        # Any column of numbers or grades would seem to hold sites that are known by such.
        self._known = {loosely(name) for name in names if len(name) > 1 and not name.isdigit()}
        self._layout, self._has_site = layout, bool(site)
        stated = layout.roles["site"] == NO_COLUMN or layout.role("site")
        watched = layout.unused(taken) if self._known and not stated else ()
        self._seen: dict[int, set[str]] = {place: set() for place in watched}

    def add(self, column_at: Callable[[int], Any]) -> None:
        for place, seen in list(self._seen.items()):
            texts = _different_texts(column_at(place))
            if max(len(seen), len(texts)) > _MOST_SITE_NAMES:
                del self._seen[place]
                continue
            seen.update(text for text in texts if isinstance(text, str))
            names = {loosely(text) for text in seen if not re.match(MISSING, text.strip())}
            found = names & self._known
            if len(found) > 1 or (self._has_site and found and len(names) > 1):
                header = cell_name(self._layout.header[place])
                raise InputError(
                    f"does the column {header!r} say which site a row is from? It holds "
                    f"{listed(sorted(seen), 4)}. If so, give --column "
                    f"{shlex.quote(f'site={header}')}, and if not, --column site={NO_COLUMN}. In "
                    "Python, rename the column to `site`, or drop it"
                )


def _different_texts(column: Any) -> Collection[Any]:
    """A column's different values, unless its type cannot hold text."""
    if not isinstance(column, str) and _TEXT_TYPE.match(str(getattr(column, "dtype", "object"))):
        with suppress(TypeError):  # A mapping may hold things that are no columns.
            return distinct(column)
    return ()


class Censoring:
    """Reads `censored` or its opposite, `event`, or looks for a column that could be one.

    The `beside` columns are given apart from the table, by their roles.
    """

    def __init__(self, layout: Layout, beside: Mapping[str, Any]) -> None:
        study, roles = layout.study, ("censored", "event")
        stated = [r for r in roles if r in beside or layout.roles[r] not in (r, NO_COLUMN)]
        denied = any(layout.roles[role] == NO_COLUMN for role in roles)
        usual = [role for role in (roles if study.horizon else roles[:1]) if layout.role(role)]
        if len(stated) > 1:
            raise InputError("`censored` and `event` are opposites: give only one of them")
        self.role = next(iter(stated or ([] if denied else usual)), None)
        self._values: dict[int, set[str]] = {}
        self._layout, self._beside = layout, beside
        if self.role:
            self._check_role(self.role)
        elif not (denied or study.classes):
            suggesting = _SUGGESTING.values()
            names = {k: cell_name(layout.header[k]) for k in layout.unused()}
            self._values = {
                k: set() for k in names if any(s.fullmatch(names[k]) for s in suggesting)
            }

    def read(self, column_at: Callable[[int], Any]) -> Floats | None:
        """For a batch of rows: 1 where the time is only a lower bound."""
        for place, seen in self._values.items():
            if len(seen) <= 2:
                names = arrays.coded(column_at(place), "a column")[0]
                seen.update(name for name in names if not re.match(MISSING, name))
        if not self.role:
            return None
        cells = self._beside.get(self.role)
        if cells is None:
            cells = column_at(self._layout.place(self._layout.roles[self.role]))
        flags = arrays.answers(cells, f"`{self.role}`")
        return flags if self.role == "censored" else 1 - flags

    def check_settled(self) -> None:
        for place in (place for place, seen in self._values.items() if len(seen) == 2):
            header = cell_name(self._layout.header[place])
            horizon = "" if self._layout.study.horizon else " The study then needs a `horizon`."
            raise InputError(
                f"does the column {header!r} say which times are only lower bounds? They must not "
                f"be taken for true times. If it is 1 where the outcome was seen, give --column "
                f"{shlex.quote(f'event={header}')}, and if it is 1 where it was not, --column "
                f"{shlex.quote(f'censored={header}')}.{horizon} If it means something else, {_NONE}"
            )

    def _check_role(self, role: str) -> None:
        header = self._layout.roles[role]
        header = str(getattr(self._beside[role], "name", "")) if role in self._beside else header
        if not self._layout.study.horizon:
            raise InputError(
                f"the rows have a column `{role}`, but the study has no `horizon`. Times that are "
                "only lower bounds would be taken for true ones. Set `horizon`; or if the column "
                f"means something else, {_NONE}"
            )
        other = "event" if role == "censored" else "censored"
        if _SUGGESTING[other].fullmatch(header) and not _SUGGESTING[role].fullmatch(header):
            raise InputError(
                f"{header!r} is given as `{role}`, but its name suggests the opposite. `event` is "
                "1 where the outcome was seen, and `censored` where it was not. Give --column "
                f"{shlex.quote(f'{other}={header}')} (in Python, {other}=), or rename the column"
            )


def check_model(study: Study, name: str | None = None, column: Any = None) -> None:
    """Refuse if this `name`, or one in this `column`, is not the study's model."""
    if study.model is None:
        return
    given = {name_of(name)} if name is not None else set()
    given |= set(arrays.coded(column, "models")[0] if column is not None else ())
    if others := sorted(given - {name_of(study.model)}):
        raise InputError(
            f"these outputs are from the model {listed(others)}, but the study is for "
            f"{study.model!r}. Its promise does not hold for another model: agree on a new study"
        )


def sites_in(column: Any, known: Collection[str]) -> Coded:
    """The sites that rows are marked with. None may be missing, or nearly a known one."""
    (names, codes), known = arrays.coded(column, "sites"), set(map(name_of, known))
    for code, name in enumerate(names):
        if name not in known and re.match(MISSING, name):
            raise RowError(
                int((codes == code).argmax()), "'site' is missing. Fix or remove the row"
            )
    _refuse_near_misses("site", names, codes, known, "list both in the study")
    return names, codes


def groups_in(study: Study, column: Any, rows: int) -> tuple[Ints | None, list[str]]:
    """Each row's position among the study's groups, or -1; and the names that are not listed.

    One value may stand for all the rows.
    """
    if not study.groups:
        if column is not None:
            raise InputError("the study lists no `groups`, so it takes no `group`")
        return None, []
    if column is None:
        raise InputError("the study lists `groups`, so each row needs its `group`")
    names, codes = arrays.coded([column] if np.isscalar(column) else column, "groups")
    codes = codes.repeat(rows) if np.isscalar(column) else codes
    if len(codes) != rows:
        raise InputError(f"there are {rows:,} rows of outputs but {len(codes):,} groups")
    places = {name: k for k, name in enumerate(study.groups)}
    _refuse_near_misses("group", names, codes, places, "list both in the study's `groups`")
    positions = np.array([places.get(name, -1) for name in names], dtype=np.int64)[codes]
    return positions, [name for name in names if name not in places]


def _refuse_near_misses(
    what: str, names: Sequence[str], codes: Ints, known: Collection[str], remedy: str
) -> None:
    """A name that is nearly a known one would silently be taken for a stranger."""
    if strangers := set(names) - set(known):
        near = {loosely(name): name for name in known}
        for code, name in enumerate(names):
            if name in strangers and loosely(name) in near:
                raise RowError(
                    int((codes == code).argmax()),
                    f"the {what} is {name!r:.60}, which is nearly {near[loosely(name)]!r}. "
                    f"Spell them alike, or if they are two {what}s, {remedy}",
                )

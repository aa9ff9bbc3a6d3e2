"""The columns that mark a row with its model, its site and its group."""

import re
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from fedcredal.errors import InputError, RowError
from fedcredal.inputs import arrays
from fedcredal.inputs.names import MISSING, listed, loosely, name_of
from fedcredal.study.study import Study
from fedcredal.types import Coded, Ints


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
    refuse_near_misses("site", names, codes, known, "list both in the study")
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
    refuse_near_misses("group", names, codes, places, "list both in the study's `groups`")
    positions = np.array([places.get(name, -1) for name in names], dtype=np.int64)[codes]
    return positions, [name for name in names if name not in places]


def refuse_near_misses(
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

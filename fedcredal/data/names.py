"""When two names of a class or a column are the same, and what a user may state about a table."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import permutations
from typing import Any, Literal

ROLES = ("label", "site", "person", "group", "model", "censored", "event")
NO_COLUMN = "-"
"""As a role's header: the table has no such column, whatever its headers suggest."""

# Our own output puts an apostrophe before text that a spreadsheet would run as a formula.
_GUARD = re.compile(r"^'(?=\s*[-=+@])")
_WHOLE_NUMBER = re.compile(r"(-?\d+)\.0+")
# How R, Stata, SAS, SQL, pandas and spreadsheets write that a value is missing.
MISSING = (
    r"(?i)^(#?n\.?/?a\.?|<na>|nan|nat|null|none|missing|unknown|\\n|\.[a-z_]?|-+|\?+|#.*[!?]|)$"
)


def name_of(value: Any) -> str:
    """One spelling for 1, 1.0 and " 1", and for True, "TRUE" and "true"."""
    text = unicodedata.normalize("NFC", str(value)).strip()
    if whole := _WHOLE_NUMBER.fullmatch(text):
        return whole[1]
    return text.lower() if text.lower() in ("true", "false") else text


def cell_name(text: Any) -> str:
    """A cell's name, without the apostrophe that keeps a spreadsheet from running it."""
    return name_of(_GUARD.sub("", str(text)))


def find_columns(header: Sequence[Any], names: Sequence[Any]) -> list[list[int]]:
    """The columns with each name. Case counts only where it tells two names apart."""
    exact, folded = defaultdict(list), defaultdict(list)
    wanted = [name_of(name) for name in names]
    taken = set(wanted)
    for position, text in enumerate(map(cell_name, header)):
        exact[text].append(position)
        if text not in taken:
            folded[text.casefold()].append(position)
    return [exact[name] or folded[name.casefold()] for name in wanted]


def class_places(classes: Sequence[Any]) -> dict[str, int]:
    """Each class's position, by name. False and True are the classes 0 and 1, and the reverse."""
    places = {name_of(label): position for position, label in enumerate(classes)}
    for spelling, other in permutations([("0", "1"), ("false", "true")]):
        if places.keys() == set(spelling):
            return places | {
                alias: places[name] for name, alias in zip(spelling, other, strict=True)
            }
    return places


def as_spelled_in(known: Iterable[str], names: Iterable[str]) -> list[str]:
    """Cells' names as a study spells them: its site "6.0" has the name "6" in a table."""
    spelling = {name_of(name): name for name in known}
    return [spelling.get(name, name) for name in names]


def loosely(name: str) -> str:
    """A key that is equal for names that differ only in case or spaces."""
    return "".join(name.casefold().split())


def listed(names: Iterable[Any], most: int = 20) -> str:
    """Names for a message, quoted and cut short."""
    names = list(names)
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(repr(str(name)[:60]) for name in names[:most]) + more


@dataclass(frozen=True)
class Columns:
    """Where a file keeps things, and how it is written.

    `outputs` maps a class, or "prediction", to its header; `{"*": "p_*"}` maps them all.
    """

    label: str = "label"
    site: str = "site"
    person: str = "person"
    outputs: Mapping[str, str] = field(default_factory=dict)
    encoding: str = "utf-8"
    sheet: str | None = None
    group: str = "group"
    model: str = "model"
    decimal: Literal["point", "comma"] | None = None
    header_line: int | None = None
    quotes: bool = True
    censored: str = "censored"
    event: str = "event"

    @property
    def roles(self) -> dict[str, str]:
        return {role: getattr(self, role) for role in ROLES}

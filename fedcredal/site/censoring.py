"""Which times are only lower bounds. The site says so, and is asked if a column suggests it."""

import re
import shlex
from collections.abc import Callable, Mapping
from typing import Any

from fedcredal.errors import InputError
from fedcredal.inputs import arrays
from fedcredal.inputs.names import MISSING, NO_COLUMN, cell_name
from fedcredal.study.layout import Layout
from fedcredal.types import Floats

_SUGGESTING = {
    "censored": re.compile(r"(?i)(.*[\W_]|is)?(cnsr|cens|censor(ed|ing)?)([\W_].*)?"),
    "event": re.compile(r"(?i)(.*[\W_]|is)?event([\W_].*)?"),
    "either": re.compile(r"(?i)(os.?|fu.?|vital.?)?stat(us)?"),
}
_NONE = f'give --column censored={NO_COLUMN} (in Python, censored="{NO_COLUMN}")'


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

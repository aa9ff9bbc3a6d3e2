"""Whether a column could name people, judged by its values alone.

It needs no polars, so that a release from plain arrays does not wait for that import.
"""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np

from fedcredal.data.names import MISSING, name_of

# So many different values may be people. Fewer are taken for categories.
MANY = 10
_TOP_ROWS = 32  # These settle most columns, which saves sifting millions of rows.
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")


class PersonLike:
    """True once a column shows MANY different names or whole numbers, before anything else."""

    def __init__(self) -> None:
        self._names: set[str] = set()
        self.is_settled = False

    def __bool__(self) -> bool:
        return len(self._names) >= MANY

    def add(self, column: Any) -> "PersonLike":
        """Look at more of the column's rows, but at no more than it takes to settle it."""
        for value in () if self.is_settled or isinstance(column, str) else _values(column):
            if re.match(MISSING, name := name_of(value)):
                continue
            if can_name := _is_name_or_whole(value):
                self._names.add(name)
            if self or not can_name:
                self.is_settled = True
                break
        return self


def _is_name_or_whole(value: Any) -> bool:
    if isinstance(value, str):
        number = value.strip(" %").replace("−", "-")
        if not _NUMBER.fullmatch(number):
            return True
        value = float(number.replace(",", "."))
    if isinstance(value, float | np.floating | Decimal):
        return float(value).is_integer() or abs(value) == np.inf
    return isinstance(value, int | np.integer | bytes | UUID)


def _values(column: Any) -> Iterator[Any]:
    """A column's values in the order of their first rows. Lists and the like give none."""
    with suppress(TypeError, LookupError):  # A mapping may also hold things that are no columns.
        yield from dict.fromkeys(getattr(column, "iloc", column)[:_TOP_ROWS])
        yield from distinct(column)


def distinct(column: Any) -> Collection[Any]:
    """The different values of any kind of column, in the order of their first rows."""
    if hasattr(column, "n_unique") and not column.dtype.is_object():
        return column.unique(maintain_order=True)
    if hasattr(column, "iloc"):
        return column.unique()
    return dict.fromkeys(column.tolist() if isinstance(column, np.ndarray) else column)

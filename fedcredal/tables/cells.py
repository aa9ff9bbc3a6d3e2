"""Headers and cells as names."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from fedcredal.errors import InputError, RowError
from fedcredal.inputs.names import MISSING, name_of
from fedcredal.types import Coded

LINE = "line"
"""The column of a batch that says where each row stands in its file."""

# Our own output puts an apostrophe before text that a spreadsheet would run as a formula.
_GUARD = re.compile(r"^'(?=\s*[-=+@])")
_ODD = r"[^A-Za-z0-9_-]|^(?i:true|false)$"
_NUMBER = re.compile(r"[\s\"]*[-+−]?[\d.,]*\d[.,]?([eE][-+]?\d+)?\s*")


def cell_name(text: Any) -> str:
    return name_of(_GUARD.sub("", str(text)))


def is_number(text: str) -> bool:
    return bool(_NUMBER.fullmatch(text))


def find_columns(header: Sequence[str], names: Sequence[Any]) -> list[list[int]]:
    """The columns with each name. Case counts only where it tells two names apart."""
    exact, folded = defaultdict(list), defaultdict(list)
    wanted = [name_of(name) for name in names]
    taken = set(wanted)
    for position, text in enumerate(map(cell_name, header)):
        exact[text].append(position)
        if text not in taken:
            folded[text.casefold()].append(position)
    return [exact[name] or folded[name.casefold()] for name in wanted]


def as_text(cells: pl.Series) -> pl.Series:
    if cells.dtype.is_nested() or cells.dtype == pl.Duration:
        raise InputError(f"the column {cells.name!r} must hold names or numbers, not {cells.dtype}")
    if cells.dtype.is_float():
        cells = cells.fill_nan(None)
    text = cells.bin.encode("hex") if cells.dtype == pl.Binary else cells.cast(pl.String)
    return text.fill_null("")


def spelled(text: pl.Series) -> pl.Series:
    """Each cell's name. There may be millions, and `cell_name` would not change plain ones."""
    odd = text.str.contains(_ODD).arg_true()
    return text.clone().scatter(odd, list(map(cell_name, text.gather(odd)))) if len(odd) else text


def names_in(cells: pl.Series) -> Coded:
    """The distinct names in a column, and each row's position among them. A blank is ""."""
    text = as_text(cells)
    distinct = text.head(1000).unique()
    codes = text.cast(pl.Enum(distinct), strict=False)
    if codes.has_nulls():
        distinct = text.unique()
        codes = text.cast(pl.Enum(distinct))
    names, merged = np.unique(spelled(distinct).to_numpy(), return_inverse=True)
    return names.tolist(), merged[codes.to_physical().to_numpy()]


def identifiers_in(cells: pl.Series, *, required: bool) -> pl.Series:
    """Each row's identifier. Any usual way of writing "missing" is refused, or else is ""."""
    names = spelled(as_text(cells))
    missing = names.str.contains(MISSING)
    if not missing.any():
        return names
    if required:
        raise missing_cell(cells.name, missing.arg_true()[0])
    return names.scatter(missing.arg_true(), "")


def missing_cell(column: str, row: int) -> RowError:
    return RowError(row, f"{column!r} is missing. Fix or remove the row")

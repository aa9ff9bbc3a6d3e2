"""Columns of names and identifiers as text.

A column may have millions of rows, so polars does the work.
"""

from typing import Any

import numpy as np
import polars as pl

from fedcredal.data.batches import untracked
from fedcredal.data.names import MISSING, cell_name
from fedcredal.errors import InputError, RowError
from fedcredal.types import Ints

# A cell that `name_of` or `cell_name` might spell in another way.
_ODD = r"[^ -~]|^[ ']| $|\.0+$|^(?i:true|false)$"

# The column of a batch that says where each row stands in its file.
LINE = "line"


def holds_names(cells: pl.Series) -> bool:
    """Whether a column's type can be read as names."""
    return not (cells.dtype.is_nested() or cells.dtype == pl.Duration)


def as_text(cells: pl.Series) -> pl.Series:
    """The cells as text, in which a missing one is ""."""
    if not holds_names(cells):
        raise InputError(f"the column {cells.name!r} must hold names or numbers, not {cells.dtype}")
    if cells.dtype.is_float():
        cells = cells.fill_nan(None)
    text = cells.bin.encode("hex") if cells.dtype == pl.Binary else cells.cast(pl.String)
    return text.fill_null("")


def text_codes(cells: pl.Series) -> tuple[list[str], Ints]:
    """The different cells as text, and each row's position among them."""
    text = as_text(cells)
    distinct = text.head(1000).unique()
    codes = text.cast(pl.Enum(distinct), strict=False)
    if codes.has_nulls():
        distinct = text.unique()
        codes = text.cast(pl.Enum(distinct))
    return distinct.to_list(), codes.to_physical().to_numpy().astype(np.int64)


def spelled(text: pl.Series) -> pl.Series:
    """Each cell's name. `cell_name` would change only the odd ones, so it sees no others."""
    odd = text.str.contains(_ODD).arg_true()
    if not len(odd):
        return text
    names = text.gather(odd).str.strip_chars(" ").str.replace(r"^(-?[0-9]+)\.0+$", "$1")
    if len(rest := names.str.contains(_ODD).arg_true()):
        names = names.scatter(rest, list(map(cell_name, text.gather(odd.gather(rest)))))
    return text.clone().scatter(odd, names)


def identifiers_in(cells: pl.Series) -> pl.Series:
    """Each row's identifier. Any usual way of writing "missing" is ""."""
    text = as_text(cells)
    if _whole_numbers(text) is not None:
        return text
    names = spelled(text)
    missing = names.str.contains(MISSING).arg_true()
    return names.clone().scatter(missing, "") if len(missing) else names


def _whole_numbers(text: pl.Series) -> pl.Series | None:
    """The cells as numbers, which are quicker than text, if all are whole numbers."""
    if text.head(10).cast(pl.UInt64, strict=False).has_nulls():
        return None
    numbers = text.cast(pl.UInt64, strict=False)
    return None if numbers.has_nulls() else numbers


def any_repeats(identifiers: pl.Series) -> bool:
    """Whether two rows have the same person. Those with no identifier do not count."""
    known = identifiers.filter(identifiers != "")
    numbers = _whole_numbers(known)
    return (_unpadded(known) if numbers is None else numbers).n_unique() < len(known)


def numbered(identifiers: pl.Series) -> Ints:
    """Each row's person, from 0, in the order of the identifiers as text."""
    numbers = _whole_numbers(identifiers)
    if numbers is None or identifiers.str.starts_with("+").any():
        return (_unpadded(identifiers).rank("dense") - 1).to_numpy().astype(np.int64)
    distinct, codes = np.unique(numbers.to_numpy(), return_inverse=True)
    ranks = pl.Series(distinct).cast(pl.String).rank("dense")
    return (ranks - 1).to_numpy().astype(np.int64)[codes]


def _unpadded(identifiers: pl.Series) -> pl.Series:
    """Identifiers without leading zeros, which spreadsheets drop: "007" and "7" are one person."""
    if not identifiers.str.starts_with("0").any():
        return identifiers
    text = pl.first()
    short = text.str.strip_chars_start("0")
    stripped = pl.when(short == "").then(pl.lit("0")).otherwise(short)
    padded = text.str.contains(r"^0\d+$")
    return identifiers.to_frame().select(pl.when(padded).then(stripped).otherwise(text)).to_series()


def as_cells(values: Any) -> pl.Series:
    """A list, an array or a frame's column, with each value read by itself."""
    if isinstance(values, pl.Series) and values.dtype != pl.Object:
        return values
    values = untracked(values)
    dtype = getattr(values, "dtype", None)
    # NumPy would round long whole numbers if one value beside them were missing.
    plain = isinstance(dtype, np.dtype) and dtype.kind in "iu"
    array = np.asarray(values, dtype=None if plain else object)
    if array.ndim != 1 and array.shape[1:] != (1,):
        raise InputError(
            f"person identifiers must have one value a row, but have shape {array.shape}"
        )
    if plain:
        return pl.Series(array.reshape(-1))
    items = array.reshape(-1).tolist()
    kinds = set(map(type, items))
    if any(kind.__hash__ is None for kind in kinds):
        raise InputError("person identifiers must be one name or number a row")
    try:
        return pl.Series(items if kinds == {str} else list(map(str, items)), dtype=pl.String)
    except (UnicodeError, TypeError):
        raise InputError("a person's identifier is not valid text. Check its encoding") from None


def missing_cell(column: str, row: int) -> RowError:
    """The error for a row that has no value in a needed column."""
    return RowError(row, f"{column!r} is missing. Fix or remove the row")
